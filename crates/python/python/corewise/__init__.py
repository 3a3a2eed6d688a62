"""Fast transformer inference on CPUs.

model = corewise.Model("HuggingFaceTB/SmolLM2-135M-Instruct")
for piece in model.chat([{"role": "user", "content": "What is the capital of France?"}], temperature=0):
    print(piece, end="", flush=True)
"""

from ._errors import DownloadError, Error, ForkError, ModelNotFoundError, TooLongError
from ._native import Model, Stream, __version__, simulate, sweep

__all__ = [
    "DownloadError",
    "Error",
    "ForkError",
    "Model",
    "ModelNotFoundError",
    "Stream",
    "TooLongError",
    "__version__",
    "simulate",
    "sweep",
]
