"""Gives the linear layers of a model on the CPU to the fastest kernels that torch has for them.

`torch.nn.Linear` lays its weights out afresh for each product, which is most of the cost of a pass
over a few tokens. These kernels take weights that were laid out once. They are private to torch, so
the result is checked against a plain pass. The choice rests on the machine and the weights, never
on a clock, so that a run repeats exactly in another process.
"""

import ctypes
import logging
import math
import platform
import warnings
from collections.abc import Callable
from functools import cache
from typing import Any, Final

import torch
from torch import Tensor

from agentgrammar.errors import UserError
from agentgrammar.models.local.device import has_bfloat16
from agentgrammar.models.local.network import SerialNetwork
from agentgrammar.models.local.probes import Reference, in_halves

LEAST_PACKED_WEIGHTS: Final = 2**16
"""For a smaller layer, calling one of these kernels costs more than it saves."""

_USUAL_TOKENS: Final = 8  # oneDNN picks a layout for this many, and takes any number
_FLOAT16_ROUNDING: Final = 2**-25  # the most that it loses of a bfloat16 within its range
_ROWS_AT_ONCE: Final = 1024
_MIXED_INPUTS: Final = 64
_LEAST_SCALE: Final = 1e-20
_INT8_TOLERANCE: Final = 0.25

_log: Final = logging.getLogger("agentgrammar")

_Product = Callable[[Tensor], Tensor]


class _FastLinear(torch.nn.Module):
    def __init__(self, plain: torch.nn.Linear, product: _Product) -> None:
        super().__init__()
        self.in_features, self.out_features = plain.in_features, plain.out_features
        # Models read its dtype. One that computes with it fails the check, and stays plain.
        self.weight = plain.weight.new_empty(0)
        self.bias = plain.bias
        self.forward = product


@torch.no_grad()
def with_fast_weights(load: Callable[[], Any], *, int8: bool) -> Any:
    """What `load` gives. Its plain weights are freed one by one, and reloaded if need be."""
    model = load()
    if int8 and not _is_on_cpu(model):
        raise UserError("int8 is for a model on the CPU; on a GPU, pass a quantization_config")
    if not (int8 or _gains_by_packing(model)):
        return model
    reference = Reference(model)
    try:
        _convert(model, _as_int8 if int8 else _packed)
        error = reference.error(in_halves(SerialNetwork(model, jumps=False)))
        if error <= max(reference.tolerance, _INT8_TOLERANCE * int8):
            if platform.libc_ver()[0] == "glibc":  # which would keep the plain weights' pages
                ctypes.CDLL(None).malloc_trim(0)
            return model
        reason = f"its logits are off by {error:.2g}"
    except Exception as failure:  # a private kernel may be missing, or fail in any way
        reason = f"{type(failure).__name__}: {failure}"
    level = logging.WARNING if int8 else logging.INFO
    _log.log(level, "%s keeps its plain weights: %s", type(model).__name__, reason)
    del model
    return load()


def _gains_by_packing(model: Any) -> bool:
    """Only x86 has been measured. An emulated dtype is as slow packed as it is plain."""
    return (
        torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
        and (model.dtype == torch.float32 or (model.dtype == torch.bfloat16 and has_bfloat16()))
        and _is_on_cpu(model)
        and any(map(_is_worth_it, model.modules()))
    )


def _is_on_cpu(model: Any) -> bool:
    return all(weight.device.type == "cpu" for weight in model.parameters())


def _is_worth_it(module: torch.nn.Module) -> bool:
    return type(module) is torch.nn.Linear and module.weight.numel() >= LEAST_PACKED_WEIGHTS


def _convert(module: torch.nn.Module, kernel: Callable[[Tensor, Tensor | None], _Product]) -> None:
    for name in [name for name, _ in module.named_children()]:
        child: Any = getattr(module, name)
        if _is_worth_it(child):
            setattr(module, name, _FastLinear(child, kernel(child.weight, child.bias)))
        else:
            _convert(child, kernel)


def _packed(weight: Tensor, bias: Tensor | None) -> _Product:
    """A pass waits for memory, so float32 weights that fit in 16 bits are stored so."""
    losses = ((rows - rows.half()).abs().max() for rows in torch.split(weight, _ROWS_AT_ONCE))
    if weight.dtype == torch.float32 and max(map(float, losses)) <= _FLOAT16_ROUNDING:
        halved = torch.ops.quantized.linear_prepack_fp16(weight, bias)
        return lambda inputs: torch.ops.quantized.linear_dynamic_fp16(inputs, halved)
    packed = torch.ops.mkldnn._reorder_linear_weight(weight, _USUAL_TOKENS)
    return lambda inputs: torch.ops.mkldnn._linear_pointwise(inputs, packed, bias, "none", [], "")


def _as_int8(weight: Tensor, bias: Tensor | None) -> _Product:
    """Each output has a scale for its weights, and each token one for its inputs.

    A few inputs are far larger than the rest, and would leave those no bits. So inputs and weights
    are both turned by a Hadamard matrix, which spreads them out and leaves their product the same.
    """
    mixing = _hadamard(math.gcd(weight.shape[1], _MIXED_INPUTS))

    def mixed(rows: Tensor) -> tuple[Tensor, Tensor]:
        turned = (rows.reshape(-1, len(mixing)).float() @ mixing).view(rows.shape)
        return turned, turned.abs().amax(-1, keepdim=True).clamp_min_(_LEAST_SCALE)

    turned, largest = mixed(weight)
    scales = largest.flatten().double() / 127
    with warnings.catch_warnings(action="ignore"):  # torch means to drop its quantised tensors
        zeros = torch.zeros_like(scales, dtype=torch.int64)
        rounded = torch.quantize_per_channel(turned, scales, zeros, 0, torch.qint8)
        packed = torch.ops.quantized.linear_prepack(rounded, None)
    kernel = torch.ops.quantized.linear_with_input_q_dq_qweight_dq_output_fp32
    # Without VNNI the kernel adds pairs of products in 16 bits, so inputs get only 7.
    steps = 127 if torch.cpu._is_vnni_supported() else 63

    def product(inputs: Tensor) -> Tensor:
        turned, largest = mixed(inputs)
        outputs: Tensor = kernel(turned.div_(largest), 1 / steps, steps + 1, packed).mul_(largest)
        return (outputs if bias is None else outputs.add_(bias)).to(inputs.dtype)

    return product


@cache
def _hadamard(size: int) -> Tensor:
    """It is orthogonal, and all its entries are equally large."""
    if size == 1:
        return torch.ones(1, 1, dtype=torch.float32)
    return torch.kron(torch.tensor([[1, 1], [1, -1]]).float() / math.sqrt(2), _hadamard(size // 2))
