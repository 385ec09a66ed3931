"""One turn's keys and values: a transformers cache that grows in place.

`DynamicLayer` copies all that it holds to add a token. This layer keeps spare room instead. It
keeps every token even under a sliding window, so that any prefix can be reused.
"""

from collections.abc import Sequence
from typing import Any, Final

import torch
from transformers.cache_utils import Cache, DynamicLayer

_SPARE_TOKENS: Final = 128

States = Sequence[tuple[torch.Tensor, torch.Tensor]]
"""The keys and values of each layer, shaped `(1, heads, tokens, width)`."""


class _GrowingLayer(DynamicLayer):
    """`keys` and `values` are views of the start of `_room`."""

    def __init__(self, expected_tokens: int) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._expected_tokens = expected_tokens
        self._room: list[torch.Tensor] = []

    def update(
        self, key_states: torch.Tensor, value_states: torch.Tensor, *args: Any, **kwargs: Any
    ) -> tuple[torch.Tensor, torch.Tensor]:
        start, count = self.get_seq_length(), key_states.shape[2]
        end = start + count
        if not self._room or end > self._room[0].shape[2]:
            size = max(end + end // 8, self._expected_tokens) + _SPARE_TOKENS
            self._room = [
                _enlarged(self.keys, key_states, size),
                _enlarged(self.values, value_states, size),
            ]
        keys, values = self._room
        keys.narrow(2, start, count).copy_(key_states)
        values.narrow(2, start, count).copy_(value_states)
        self.keys, self.values = keys.narrow(2, 0, end), values.narrow(2, 0, end)
        self.is_initialized = True
        return self.keys, self.values


def _enlarged(held: torch.Tensor | None, like: torch.Tensor, size: int) -> torch.Tensor:
    room = like.new_empty(1, like.shape[1], size, like.shape[3])
    if held is not None:
        room[:, :, : held.shape[2]] = held
    return room


class KVCache(Cache):
    def __init__(self, layers: int, expected_tokens: int) -> None:
        self._layers: list[Any] = [_GrowingLayer(expected_tokens) for _ in range(layers)]
        super().__init__(layers=self._layers)

    def states(self, start: int, end: int) -> States:
        """Views of those tokens' states."""
        return [(each.keys[:, :, start:end], each.values[:, :, start:end]) for each in self._layers]

    def extend(self, states: States) -> None:
        for layer, (keys, values) in zip(self._layers, states, strict=True):
            layer.update(keys, values)

    def truncate(self, length: int) -> None:
        """Unlike `crop`, this also mends a pass that failed after some of the layers."""
        for layer in self._layers:
            if excess := layer.get_seq_length() - length:
                layer.crop(-excess)
