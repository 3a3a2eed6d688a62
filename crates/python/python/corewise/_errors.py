"""Corewise's own exceptions. A bad argument raises TypeError or ValueError, and a lack of memory MemoryError."""


class Error(Exception):
    """A model cannot be loaded or run. The other exceptions here derive from it."""

    __module__ = "corewise"


class ModelNotFoundError(Error, FileNotFoundError):
    """There is no such model file or folder."""

    __module__ = "corewise"


class DownloadError(Error, OSError):
    """A repository cannot supply the model."""

    __module__ = "corewise"


class TooLongError(Error, ValueError):
    """A text has more tokens than the model reads."""

    __module__ = "corewise"


class ForkError(Error, RuntimeError):
    """The threads that a call needs stayed behind in the parent process."""

    __module__ = "corewise"
