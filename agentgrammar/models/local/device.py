"""Moves small inputs to the model's device without waiting for it.

A copy from ordinary memory to a CUDA device waits for all the work queued there. From pinned
memory it just joins the queue. torch pools pinned buffers, and reuses one only after its copy.
"""

from collections.abc import Sequence

import torch


def staging(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """A tensor on the host, to fill and then `upload` to `device`."""
    return torch.empty(shape, dtype=dtype, device="cpu", pin_memory=device.type == "cuda")


def upload(staged: torch.Tensor, device: torch.device) -> torch.Tensor:
    return staged.to(device, non_blocking=device.type == "cuda")


def upload_integers(values: Sequence[int], device: torch.device) -> torch.Tensor:
    staged = staging([len(values)], torch.int64, device)
    staged.numpy()[:] = values
    return upload(staged, device)
