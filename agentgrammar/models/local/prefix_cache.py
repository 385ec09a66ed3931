"""The slots of tokens already read, for any later turn that starts the same way.

They form a tree of blocks, so a prefix that many turns share is held once. Only a leaf can be
shorter than `_BLOCK_TOKENS`, and a match may end inside a block. A block always counts as used
more recently than its children, so the one to evict is always a leaf.

A hybrid model can go on only from where its recurrent state was saved, so blocks hold those too.
"""

from bisect import bisect_left, insort
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Final

import numpy as np

from agentgrammar.models.local import recurrent
from agentgrammar.models.local.context import Context, shared_length
from agentgrammar.models.local.pool import NO_SLOTS, Pool, Slots

_BLOCK_TOKENS: Final = 64
_BLOCK_OVERHEAD_BYTES: Final = 4096

_tokens_of: Final = attrgetter("tokens")


@dataclass(slots=True, eq=False)
class _Block:
    tokens: tuple[int, ...]
    slots: Slots
    siblings: list["_Block"]
    """Itself included, in order of their tokens, so that the best match is found by bisection."""
    children: list["_Block"] = field(default_factory=list)
    states: dict[int, recurrent.State] = field(default_factory=dict)
    """By the length of the whole prefix that each comes after."""


class PrefixCache:
    def __init__(self, pool: Pool, limit_bytes: int, *, needs_states: bool = False) -> None:
        self.limit_bytes: Final = limit_bytes
        self.held_bytes = 0
        self._pool, self._needs_states = pool, needs_states
        self._roots: list[_Block] = []
        self._sizes: OrderedDict[_Block, int] = OrderedDict()  # least recently used first

    def known(self, tokens: Sequence[int]) -> int:
        """The length of the longest prefix of `tokens` that is held, with a state or without."""
        return sum(count for _, count in self._match(tokens))

    def reusable(self, tokens: Sequence[int]) -> int:
        """The length of the longest prefix that a turn can go on from."""
        return self._resumption(self._match(tokens))[0]

    def restore(self, context: Context) -> None:
        """Has a new context share that prefix. Its last token is always read, for the logits."""
        path = self._match(context.tokens[:-1])
        context.read, context.state = self._resumption(path)
        context.slots = np.concatenate([NO_SLOTS, *(b.slots for b, _ in path)])[: context.read]
        self._pool.hold(context.slots)
        self._touch([block for block, _ in path])

    def store(self, context: Context) -> None:
        """Keeps as long a prefix of what `context` has read as the limit allows."""
        tokens = context.tokens[: context.read]
        matched = self._match(tokens)
        is_known = sum(count for _, count in matched) == len(tokens)
        path = [block for block, count in matched if is_known or count == _BLOCK_TOKENS]
        self._touch(path)
        room = self.limit_bytes - sum(self._sizes[block] for block in path)
        for start in range(len(path) * _BLOCK_TOKENS, len(tokens), _BLOCK_TOKENS):
            end = min(start + _BLOCK_TOKENS, len(tokens))
            size = (end - start) * self._pool.token_bytes + _BLOCK_OVERHEAD_BYTES
            if (room := room - size) < 0:
                break
            siblings = path[-1].children if path else self._roots
            block = _Block(tuple(tokens[start:end]), context.slots[start:end].copy(), siblings)
            path.append(self._add(block, size))
        is_new = self._needs_states and path and len(tokens) not in path[-1].states
        if is_new and (size := recurrent.size_of(context.state)) <= room:
            path[-1].states[len(tokens)] = recurrent.detached(context.state)
            self._count(path[-1], size)
        self._touch(path)
        while self.held_bytes > self.limit_bytes:
            self._evict(next(iter(self._sizes)))

    def clear(self) -> None:
        while self._sizes:
            self._evict(next(iter(self._sizes)))

    def trim_pool(self) -> None:
        """For when no turn is running, so that a burst of them doesn't keep its memory."""
        if self._pool.allocated_bytes > 2 * self.limit_bytes:
            moved = self._pool.compact()
            for block in self._sizes:
                block.slots = moved[block.slots]

    def _match(self, tokens: Sequence[int]) -> list[tuple[_Block, int]]:
        """The blocks along `tokens`, each with the number of its tokens that match."""
        path, siblings = [], self._roots
        for start in range(0, len(tokens), _BLOCK_TOKENS):
            block, count = _closest(siblings, tuple(tokens[start : start + _BLOCK_TOKENS]))
            if block:
                path.append((block, count))
            if not block or count < _BLOCK_TOKENS:
                break
            siblings = block.children
        return path

    def _resumption(self, path: Sequence[tuple[_Block, int]]) -> tuple[int, recurrent.State | None]:
        known = sum(count for _, count in path)
        if not self._needs_states:
            return known, None
        saved = (one for block, _ in path for one in block.states.items() if one[0] <= known)
        return max(saved, key=lambda one: one[0], default=(0, None))

    def _add(self, block: _Block, size: int) -> _Block:
        other, count = _closest(block.siblings, block.tokens)
        if other and other.states:  # those within their common tokens serve the new block too
            start = (next(iter(other.states)) - 1) // _BLOCK_TOKENS * _BLOCK_TOKENS
            block.states = {n: state for n, state in other.states.items() if n <= start + count}
        if other and count == len(other.tokens):
            self._evict(other)
        insort(block.siblings, block, key=_tokens_of)
        self._pool.hold(block.slots)
        self._count(block, size + sum(map(recurrent.size_of, block.states.values())))
        return block

    def _count(self, block: _Block, size: int) -> None:
        self._sizes[block] = self._sizes.get(block, 0) + size
        self.held_bytes += size

    def _evict(self, leaf: _Block) -> None:
        del leaf.siblings[bisect_left(leaf.siblings, leaf.tokens, key=_tokens_of)]
        self.held_bytes -= self._sizes.pop(leaf)
        self._pool.drop(leaf.slots)

    def _touch(self, path: Sequence[_Block]) -> None:
        for block in reversed(path):
            self._sizes.move_to_end(block)


def _closest(siblings: list[_Block], tokens: tuple[int, ...]) -> tuple[_Block | None, int]:
    """The block that shares the longest prefix with `tokens`, if any does, and that length."""
    place = bisect_left(siblings, tokens, key=_tokens_of)
    best, most = None, 0
    for block in siblings[max(place - 1, 0) : place + 1]:
        count = shared_length(block.tokens, tokens)
        if count > most:
            best, most = block, count
    return best, most
