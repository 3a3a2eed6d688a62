"""The `corewise` command, which `python -m corewise` runs too."""

import signal
import sys

from ._native import run_command


def main() -> int:
    # Python's handler would only note a Ctrl-C, until the command had returned.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    return run_command(["corewise", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
