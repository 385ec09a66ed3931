"""One store of keys and values for all of a model's turns, and for its prefix cache.

A token's keys and values lie in one *slot*, the same in every layer. A sequence is a table of its
tokens' slots, as in paged attention with blocks of one token. So a prefix can be shared up to any
token, and nothing is ever copied on a write. A slot is free once no table holds it.
"""

from typing import Final

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Slots = NDArray[np.int64]

NO_SLOTS: Final[Slots] = np.empty(0, np.int64)

_LEAST_SLOTS: Final = 256


class Pool:
    def __init__(self) -> None:
        self.token_bytes = 0
        """What a slot takes over all layers. The first pass finds out."""
        self.expected_bytes = 0
        """It doubles up to this size, and grows beyond it only as far as it must."""
        self._holders = np.zeros(0, np.int32)
        self._layers: list[list[Tensor]] = []  # keys and values, shaped (slots, heads, width)
        self._layer_bytes: dict[int, int] = {}
        self._end = 0  # no slot from here on is held

    @property
    def held_slots(self) -> int:
        return int(np.count_nonzero(self._holders))

    @property
    def allocated_bytes(self) -> int:
        return sum(states.nbytes for layer in self._layers for states in layer)

    def take(self, count: int) -> Slots:
        """The lowest free slots, which the caller now holds."""
        if len(self._holders) < self._end + count:
            self._holders = np.pad(self._holders, (0, self._end + count))
        slots = np.flatnonzero(self._holders[: self._end + count] == 0)[:count]
        self.hold(slots)
        self._end = max(self._end, int(slots[-1]) + 1)
        return slots

    def hold(self, slots: Slots) -> None:
        self._holders[slots] += 1

    def drop(self, slots: Slots) -> None:
        self._holders[slots] -= 1

    def write(self, layer: int, slots: Tensor, keys: Tensor, values: Tensor) -> list[Tensor]:
        """Stores states shaped `(tokens, heads, width)`. Gives all the layer's keys and values."""
        if layer == len(self._layers):
            self._layers.append([keys[:0], values[:0]])
            self._layer_bytes[layer] = keys[0].nbytes + values[0].nbytes
            self.token_bytes = sum(self._layer_bytes.values())
        stored = self._layers[layer]
        if len(stored[0]) < self._end:
            ample = min(2 * self._end, self.expected_bytes // self.token_bytes)
            stored[:] = [_resized(old, max(ample, self._end + _LEAST_SLOTS)) for old in stored]
        stored[0].index_copy_(0, slots, keys)
        stored[1].index_copy_(0, slots, values)
        return stored

    def shrink(self) -> None:
        """Gives back the memory beyond the last slot that is held."""
        self._end = int(np.flatnonzero(self._holders).max(initial=-1)) + 1
        for stored in self._layers:
            if len(stored[0]) > self._end:
                stored[:] = [_resized(old, self._end) for old in stored]

    def compact(self) -> Slots:
        """Gives back the memory of all free slots. Holders must look up their new ones in this."""
        held = np.flatnonzero(self._holders)
        self._layers = [[old[torch.from_numpy(held)] for old in layer] for layer in self._layers]
        moved = np.cumsum(self._holders > 0) - 1
        self._holders, self._end = self._holders[held], len(held)
        return moved


def _resized(states: Tensor, slots: int) -> Tensor:
    resized = states.new_empty(slots, *states.shape[1:])
    resized[: len(states)] = states[:slots]
    return resized
