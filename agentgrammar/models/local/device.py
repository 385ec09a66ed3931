"""What differs between devices: how inputs reach one without a wait, and how it reports being full.

A copy from ordinary memory to a CUDA device waits for all the work queued there. From pinned
memory it just joins the queue. torch pools pinned buffers, and reuses one only after its copy.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import psutil
import torch
from numpy.typing import NDArray


def input_device(model: Any) -> torch.device:
    """An offloaded weight is on the meta device, and accelerate moves inputs to where it runs."""
    device: torch.device = model.device
    return torch.device("cpu") if device.type == "meta" else device


def staging(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """A tensor on the host, to fill and then `upload` to `device`."""
    return torch.empty(shape, dtype=dtype, device="cpu", pin_memory=device.type == "cuda")


def upload(staged: torch.Tensor, device: torch.device) -> torch.Tensor:
    return staged.to(device, non_blocking=device.type == "cuda")


def upload_array(values: NDArray[Any], device: torch.device) -> torch.Tensor:
    tensor = torch.from_numpy(values)
    return upload(tensor.pin_memory() if device.type == "cuda" else tensor, device)


def upload_integers(values: Sequence[Any], device: torch.device) -> torch.Tensor:
    return upload_array(np.array(values, np.int64), device)


def has_bfloat16() -> bool:
    """Whether this CPU multiplies it natively. Emulated, it reads prompts far more slowly."""
    return bool(torch.cpu._is_avx512_bf16_supported())


def free_bytes(device: torch.device) -> int:
    """MPS shares the host's memory."""
    is_apart = device.type == "cuda"
    return int(
        torch.cuda.mem_get_info(device)[0] if is_apart else psutil.virtual_memory().available
    )


def is_out_of_memory(error: Exception) -> bool:
    """Only CUDA's allocator has an error class. The CPU's and MPS's raise `RuntimeError`."""
    phrases = ("out of memory", "can't allocate memory", "not enough memory")
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or (
        isinstance(error, RuntimeError) and any(phrase in str(error) for phrase in phrases)
    )
