"""Keeps torch's OpenMP workers to one team, that of the thread which is running a model.

GNU OpenMP gives each thread a team of its own, and keeps it. Once a process has more workers than
cores, even idle ones, they all sleep between two operations instead of spinning, and a pass has
hundreds of operations to wake them for. See `GOMP_SPINCOUNT` in its manual.
"""

import ctypes
import sys
from typing import Final

import torch

_SOFT: Final = 1  # `omp_pause_soft`, which keeps the thread's settings
_pause: Final = (
    getattr(ctypes.CDLL(torch._C.__file__), "omp_pause_resource_all", None)
    if sys.platform == "linux"
    else None
)


def dismiss_workers() -> None:
    """Ends this thread's team. Its next parallel operation starts a new one."""
    # Programs set one thread after a fork, where this would wait for the parent's team for ever.
    if _pause and torch.get_num_threads() > 1:
        _pause(_SOFT)
