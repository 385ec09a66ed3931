"""Attention for a packed pass, in which the new tokens of many turns lie end to end in one row.

All the rest of a transformer treats each token alone, so turns of any lengths share its matrix
products with no padding. Attention writes the new keys and values to the pool, and gathers each
turn's own by its table of slots.

It plugs into transformers' attention interface. Outside `packed`, a model that was switched to it
behaves as it did before, so its owner can still call it.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, Final, NamedTuple

import numpy as np
import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import eager_mask, sdpa_mask

from agentgrammar.models.local.device import upload_array
from agentgrammar.models.local.grouping import Group, Row, groups_of
from agentgrammar.models.local.pool import Pool

SDPA: Final = "agentgrammar_sdpa"
EAGER: Final = "agentgrammar_eager"
"""For models whose attention has more in it than SDPA does, such as sinks or capped scores."""

_BEYOND_SDPA: Final = ("position_bias", "s_aux", "softcap")

_Attend = Callable[..., tuple[Tensor, Any]]
"""Takes a module, queries, keys, values and a mask. Gives `(turns, tokens, heads, width)` first."""


class _Call(NamedTuple):
    """A `Group`, on the device."""

    turns: int
    queries: Tensor | None
    """`None` if they are all the pass's tokens, in order."""
    slots: Tensor
    mask: Tensor | None
    """To add to the scores."""


class _Plan(NamedTuple):
    new_slots: Tensor
    calls: list[_Call]
    order: Tensor | None
    """Where each token is among the calls' outputs, unless they are already in order."""


class _Pack:
    def __init__(self, pool: Pool, rows: Sequence[Row], windows: Sequence[int | None]) -> None:
        self._pool, self._rows, self._windows = pool, rows, windows
        self._plans: dict[tuple[object, ...], _Plan] = {}
        self._buffers: dict[tuple[object, ...], Tensor] = {}
        self.layers: list[tuple[Tensor, list[Tensor]]] = []
        """The new keys of each layer that has its own, and all that the pool has for it."""

    def attend(
        self, kernel: _Attend, module: Any, query: Tensor, key: Tensor, value: Tensor, **kwargs: Any
    ) -> Tensor:
        # Gemma's later layers are handed the very keys of an earlier one, and so share its slots.
        layer = next((n for n, (own, _) in enumerate(self.layers) if own is key), len(self.layers))
        # SDPA gets the heads that share their keys as one head with more queries.
        repeats = query.shape[1] // key.shape[1] if kernel is _grouped_sdpa else 1
        plan = self._plan(self._windows[layer], repeats, query.device, query.dtype)
        if layer == len(self.layers):
            stored = self._pool.write(layer, plan.new_slots, _by_token(key), _by_token(value))
            self.layers.append((key, stored))
        keys, values = self.layers[layer][1]
        queries, outputs = _by_token(query), []
        for turns, places, slots, mask in plan.calls:
            own = queries if places is None else queries.index_select(0, places)
            inputs = (
                own,
                self._gathered("keys", keys, slots),
                self._gathered("values", values, slots),
            )
            by_head = (each.view(turns, -1, *each.shape[1:]).transpose(1, 2) for each in inputs)
            outputs.append(kernel(module, *by_head, mask, **kwargs)[0])
        output = outputs[0]
        if plan.order is not None:
            output = torch.cat([each.flatten(0, 1) for each in outputs]).index_select(0, plan.order)
        return output.reshape(query.shape[0], query.shape[2], *output.shape[-2:]).contiguous()

    def _gathered(self, kind: str, states: Tensor, slots: Tensor) -> Tensor:
        """The layers take turns in one buffer. Paging in a new one takes longer than filling it."""
        key = (kind, states.shape[1:], states.device, states.dtype)
        buffer = self._buffers.get(key)
        if buffer is None or len(buffer) < len(slots):
            buffer = self._buffers[key] = states.new_empty(len(slots), *states.shape[1:])
        return torch.index_select(states, 0, slots, out=buffer[: len(slots)])

    def _plan(self, *key: Any) -> _Plan:
        if key not in self._plans:
            self._plans[key] = _planned(self._rows, *key)
        return self._plans[key]


def _planned(
    rows: Sequence[Row], window: int | None, repeats: int, device: torch.device, dtype: torch.dtype
) -> _Plan:
    groups = groups_of(rows, window)
    new_slots = np.concatenate([row.slots[-row.queries :] for row in rows])
    places = np.concatenate([group.queries.ravel() for group in groups])
    is_in_order = len(groups) == 1 and len(places) == len(new_slots)

    def call(group: Group) -> _Call:
        mask = None
        if group.hidden.any():
            hidden = upload_array(group.hidden, device)[:, None]
            if hidden.shape[2] > 1:
                hidden = hidden.repeat(1, 1, repeats, 1)
            mask = torch.zeros_like(hidden, dtype=dtype).masked_fill_(
                hidden, torch.finfo(dtype).min
            )
        queries = None if is_in_order else upload_array(group.queries.ravel(), device)
        return _Call(len(group.slots), queries, upload_array(group.slots.ravel(), device), mask)

    order = None if is_in_order else upload_array(np.unique(places, return_index=True)[1], device)
    return _Plan(upload_array(new_slots, device), list(map(call, groups)), order)


def _by_token(states: Tensor) -> Tensor:
    return states.transpose(1, 2).flatten(0, 1)


_pack: ContextVar[_Pack | None] = ContextVar("pack", default=None)


@contextmanager
def packed(pool: Pool, rows: Sequence[Row], windows: Sequence[int | None]) -> Iterator[None]:
    """Around a pass over `rows`. `windows` has an entry for each layer with keys of its own."""
    pack = _Pack(pool, rows, windows)
    token = _pack.set(pack)
    try:
        yield
    finally:
        _pack.reset(token)
    if len(pack.layers) != len(windows):
        raise NotImplementedError(f"{len(pack.layers)} of {len(windows)} layers used the pool")


def _grouped_sdpa(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, **kwargs: Any
) -> tuple[Tensor, None]:
    """Heads that share their keys go in as one head with more queries, so no key is copied."""
    if any(kwargs.get(name) is not None for name in _BEYOND_SDPA):
        raise NotImplementedError(f"SDPA has none of {_BEYOND_SDPA}")
    turns, heads, count, width = query.shape
    output = torch.nn.functional.scaled_dot_product_attention(
        query.reshape(turns, key.shape[1], -1, width),
        key,
        value,
        attn_mask=mask,
        scale=kwargs.get("scaling"),
    )
    return output.reshape(turns, heads, count, -1).transpose(1, 2), None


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
