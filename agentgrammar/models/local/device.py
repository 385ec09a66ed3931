"""What differs between devices: how inputs reach one without a wait, and how it reports being full.

A copy from ordinary memory to a CUDA device waits for all the work queued there. From pinned
memory it just joins the queue. torch pools pinned buffers, and reuses one only after its copy.
"""

from collections.abc import Sequence
from typing import Any

import torch


def input_device(model: Any) -> torch.device:
    """An offloaded weight is on the meta device, and accelerate moves inputs to where it runs."""
    device: torch.device = model.device
    return torch.device("cpu") if device.type == "meta" else device


def staging(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """A tensor on the host, to fill and then `upload` to `device`."""
    return torch.empty(shape, dtype=dtype, device="cpu", pin_memory=device.type == "cuda")


def upload(staged: torch.Tensor, device: torch.device) -> torch.Tensor:
    return staged.to(device, non_blocking=device.type == "cuda")


def upload_integers(values: Sequence[int], device: torch.device) -> torch.Tensor:
    staged = staging([len(values)], torch.int64, device)
    staged.numpy()[:] = values
    return upload(staged, device)


def is_out_of_memory(error: Exception) -> bool:
    """Only CUDA's allocator has an error class. The CPU's and MPS's raise `RuntimeError`."""
    phrases = ("out of memory", "can't allocate memory", "not enough memory")
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or (
        isinstance(error, RuntimeError) and any(phrase in str(error) for phrase in phrases)
    )
