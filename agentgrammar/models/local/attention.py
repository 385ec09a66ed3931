"""Attention for a packed pass, in which the new tokens of many turns lie end to end in one row.

All the rest of a transformer treats each token alone, so turns of any lengths share its matrix
products with no padding. Attention alone is done turn by turn, each over its own cache.

It plugs into transformers' attention interface. Outside `packed`, a model that was switched to it
behaves as it did before, so its owner can still call it.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, Final

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import eager_mask, sdpa_mask

from agentgrammar.models.local.kv_cache import KVCache

SDPA: Final = "agentgrammar_sdpa"
EAGER: Final = "agentgrammar_eager"
"""For models whose attention has more in it than SDPA does, such as sinks or capped scores."""

_BEYOND_SDPA: Final = ("position_bias", "s_aux", "softcap")

_Attend = Callable[..., tuple[Tensor, Any]]
"""Takes a module, queries, keys, values and a mask. Gives `(1, tokens, heads, width)` first."""


class _Pack:
    def __init__(
        self, caches: Sequence[KVCache], counts: Sequence[int], windows: Sequence[int | None]
    ) -> None:
        self._caches = caches
        self._counts = list(counts)
        self._windows = windows
        self._masks: dict[tuple[object, ...], Tensor] = {}
        self.layer = 0

    def attend(
        self, kernel: _Attend, module: Any, query: Tensor, key: Tensor, value: Tensor, **kwargs: Any
    ) -> Tensor:
        layer, window = self.layer, self._windows[self.layer]
        self.layer += 1

        def one_turn(cache: KVCache, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
            keys, values = cache.update(keys, values, layer)
            count = queries.shape[2]
            if window is not None:
                keys, values = (states[:, :, 1 - window - count :] for states in (keys, values))
            mask = self._mask(queries, keys.shape[2], window) if count > 1 else None
            return kernel(module, queries, keys, values, mask, **kwargs)[0]

        if len(self._caches) == 1:  # a small model's step is mostly the overhead of operations
            return one_turn(self._caches[0], query, key, value)
        parts = (states.split_with_sizes(self._counts, 2) for states in (query, key, value))
        return torch.cat(list(map(one_turn, self._caches, *parts)), 1)

    def _mask(self, queries: Tensor, length: int, window: int | None) -> Tensor:
        """To add to the scores of `queries`, which are the last of `length` tokens."""
        count = queries.shape[2]
        key = (count, length, window, queries.device, queries.dtype)
        if key not in self._masks:
            positions = torch.arange(length, device=queries.device)
            distance = positions[-count:, None] - positions
            hidden = (distance < 0) | (distance >= (window or length))
            mask = queries.new_zeros(1, 1, count, length)
            self._masks[key] = mask.masked_fill_(hidden, torch.finfo(mask.dtype).min)
        return self._masks[key]


_pack: ContextVar[_Pack | None] = ContextVar("pack", default=None)


@contextmanager
def packed(
    caches: Sequence[KVCache], counts: Sequence[int], windows: Sequence[int | None]
) -> Iterator[None]:
    """Around a pass that adds `counts` tokens to `caches`. `windows` has an entry a layer."""
    pack = _Pack(caches, counts, windows)
    token = _pack.set(pack)
    try:
        yield
    finally:
        _pack.reset(token)
    if pack.layer != len(windows):
        raise NotImplementedError(f"{pack.layer} of {len(windows)} layers used packed attention")


def _grouped_sdpa(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, **kwargs: Any
) -> tuple[Tensor, None]:
    """Heads that share their keys go in as one head with more queries, so no key is copied."""
    if any(kwargs.get(name) is not None for name in _BEYOND_SDPA):
        raise NotImplementedError(f"SDPA has none of {_BEYOND_SDPA}")
    _, heads, count, width = query.shape
    groups = key.shape[1]
    output = torch.nn.functional.scaled_dot_product_attention(
        query.reshape(1, groups, -1, width),
        key,
        value,
        attn_mask=None if mask is None else mask.repeat(1, 1, heads // groups, 1),
        scale=kwargs.get("scaling"),
    )
    return output.reshape(1, heads, count, -1).transpose(1, 2), None


def _own_eager(module: Any, *args: Any, **kwargs: Any) -> Any:
    """Each architecture defines its own beside its attention class, and registers it nowhere."""
    return sys.modules[type(module).__module__].eager_attention_forward(module, *args, **kwargs)


def _attention(
    usual: _Attend,
    kernel: _Attend,
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    **kwargs: Any,
) -> tuple[Tensor, Any]:
    if pack := _pack.get():
        return pack.attend(kernel, module, query, key, value, **kwargs), None
    return usual(module, query, key, value, attention_mask, **kwargs)


def _model_mask(usual: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    return None if _pack.get() else usual(*args, **kwargs)


AttentionInterface.register(SDPA, partial(_attention, sdpa_attention_forward, _grouped_sdpa))
AttentionInterface.register(EAGER, partial(_attention, _own_eager, _own_eager))
AttentionMaskInterface.register(SDPA, partial(_model_mask, sdpa_mask))
AttentionMaskInterface.register(EAGER, partial(_model_mask, eager_mask))
