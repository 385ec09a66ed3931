"""The states of a hybrid model's recurrent and convolution layers, for one turn or for a batch.

A turn's state is a list of transformers' cache layers, whose keys and values stay in the pool. A
pass works on a copy, so a state never changes: a failed pass spoils nothing, and the prefix cache
can keep one.
"""

import copy
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from transformers.cache_utils import DynamicCache, LinearAttentionLayer

State = list[Any]


class _StatesOnly(DynamicCache):
    def update(self, keys: Tensor, values: Tensor, *args: Any, **kwargs: Any) -> Any:  # type: ignore[override]
        return keys, values


def stacked(config: Any, states: Sequence[State | None], recorded: int) -> Any:
    """A cache for a pass over all of `states`, whose last `recorded` tokens can be rolled back."""
    cache = _StatesOnly(config=config)
    if states[0] is not None:
        cache.layers = _mapped(states, torch.cat)
    for layer in _recurrent(cache.layers) if recorded else ():
        layer.activate_past_recording(recurrent_states_to_keep=recorded + 1)
    return cache


def unstacked(cache: Any, count: int) -> list[State]:
    if count == 1:
        return [cache.layers]
    rows: dict[int, Sequence[Tensor]] = {
        id(one): torch.split(one, 1) for one in _tensors(cache.layers)
    }
    return [_mapped([cache.layers], lambda alike, n=n: rows[id(alike[0])][n]) for n in range(count)]  # type: ignore[misc]


def roll_back(state: State, count: int) -> None:
    """Ends a recording. It must follow each pass that had one, even to drop no token."""
    for layer in _recurrent(state):
        LinearAttentionLayer.crop(layer, -count)
        layer.record_past = False


def detached(state: State) -> State:
    """A copy that doesn't keep the rest of its batch alive."""
    copied: State = _mapped([state], torch.cat)
    return copied


def size_of(state: State) -> int:
    return sum(tensor.nbytes for tensor in _tensors(state))


def _recurrent(layers: State) -> list[Any]:
    return [layer for layer in layers if isinstance(layer, LinearAttentionLayer)]


def _tensors(state: State) -> Iterator[Tensor]:
    found: list[Tensor] = []
    _mapped([state], lambda alike: found.extend(alike))
    return iter(found)


def _mapped(alike: Sequence[Any], combine: Callable[[list[Tensor]], Any]) -> Any:
    """A copy of the first of some like structures, with each batch of tensors combined."""
    first = alike[0]
    if isinstance(first, Tensor):
        # A layer's one scalar counts its tokens. Passes are given their positions, so it is unread.
        return combine(list(alike)) if first.ndim else first
    if isinstance(first, list):
        return [_mapped(items, combine) for items in zip(*alike, strict=True)]
    if isinstance(first, dict):
        return {
            key: _mapped([each.get(key, first[key]) for each in alike], combine) for key in first
        }
    if isinstance(first, LinearAttentionLayer):
        layer = copy.copy(first)
        vars(layer).update(_mapped(list(map(vars, alike)), combine))
        return layer
    return first
