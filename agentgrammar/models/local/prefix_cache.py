"""Keys and values of tokens already read, for any later turn that starts the same way.

They form a tree of blocks, so a prefix that many turns share is held once. Only a leaf can be
shorter than `_BLOCK_TOKENS`, and a match may end inside a block. A block always counts as used
more recently than its children, so the one to evict is always a leaf.
"""

from bisect import bisect_left, insort
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Final

from agentgrammar.models.local.kv_cache import KVCache, States

_BLOCK_TOKENS: Final = 64
_TENSOR_OVERHEAD_BYTES: Final = 512

_tokens_of: Final = attrgetter("tokens")


@dataclass(slots=True, eq=False)
class _Block:
    tokens: tuple[int, ...]
    states: States
    siblings: list["_Block"]
    """Itself included, in order of their tokens, so that the best match is found by bisection."""
    children: list["_Block"] = field(default_factory=list)


class PrefixCache:
    def __init__(self, limit_bytes: int) -> None:
        self.limit_bytes: Final = limit_bytes
        self.held_bytes = 0
        self._roots: list[_Block] = []
        self._sizes: OrderedDict[_Block, int] = OrderedDict()  # least recently used first

    def known(self, tokens: Sequence[int]) -> int:
        """The length of the longest prefix of `tokens` that is held."""
        return sum(count for _, count in self._match(tokens))

    def restore(self, tokens: Sequence[int], cache: KVCache) -> int:
        """Copies that prefix to an empty `cache`, and returns its length."""
        path = self._match(tokens)
        for block, count in path:
            cache.extend([(k[:, :, :count], v[:, :, :count]) for k, v in block.states])
        self._touch([block for block, _ in path])
        return cache.get_seq_length()

    def store(self, tokens: Sequence[int], cache: KVCache) -> None:
        """Keeps as long a prefix of `tokens`, which `cache` holds, as the limit allows."""
        matched = self._match(tokens)
        if sum(count for _, count in matched) == len(tokens):
            return
        path = [block for block, count in matched if count == _BLOCK_TOKENS]
        self._touch(path)
        room = self.limit_bytes - sum(self._sizes[block] for block in path)
        try:
            for start in range(len(path) * _BLOCK_TOKENS, len(tokens), _BLOCK_TOKENS):
                chunk = tuple(tokens[start : start + _BLOCK_TOKENS])
                states = cache.states(start, start + len(chunk))
                size = sum(k.nbytes + v.nbytes + 2 * _TENSOR_OVERHEAD_BYTES for k, v in states)
                if (room := room - size) < 0:
                    break
                path.append(
                    self._add(path[-1].children if path else self._roots, chunk, states, size)
                )
        finally:
            self._touch(path)

    def clear(self) -> None:
        while self._sizes:
            self._evict(next(iter(self._sizes)))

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

    def _add(
        self, siblings: list[_Block], tokens: tuple[int, ...], states: States, size: int
    ) -> _Block:
        shorter, count = _closest(siblings, tokens)
        if shorter and count == len(shorter.tokens):
            self._evict(shorter)
        while self.held_bytes + size > self.limit_bytes:
            self._evict(next(iter(self._sizes)))
        block = _Block(tokens, [(k.clone(), v.clone()) for k, v in states], siblings)
        insort(siblings, block, key=_tokens_of)
        self._sizes[block] = size
        self.held_bytes += size
        return block

    def _evict(self, leaf: _Block) -> None:
        del leaf.siblings[bisect_left(leaf.siblings, leaf.tokens, key=_tokens_of)]
        self.held_bytes -= self._sizes.pop(leaf)

    def _touch(self, path: Sequence[_Block]) -> None:
        for block in reversed(path):
            self._sizes.move_to_end(block)


def _closest(siblings: list[_Block], tokens: tuple[int, ...]) -> tuple[_Block | None, int]:
    """The block that shares the longest prefix with `tokens`, if any does, and that length."""
    place = bisect_left(siblings, tokens, key=_tokens_of)
    best, most = None, 0
    for block in siblings[max(place - 1, 0) : place + 1]:
        pairs = enumerate(zip(block.tokens, tokens, strict=False))
        count = next((i for i, (a, b) in pairs if a != b), min(len(block.tokens), len(tokens)))
        if count > most:
            best, most = block, count
    return best, most
