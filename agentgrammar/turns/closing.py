"""The shortest text that completes an answer which ran out of tokens.

It is a breadth-first search over bytes. JSON could nest and pad for ever, so in JSON the search
skips the bytes that can only make an ending longer.
"""

from collections import deque
from collections.abc import Iterator
from typing import Final, NamedTuple

import numpy as np

from agentgrammar.engine import Engine, Vocabulary
from agentgrammar.grammar import Grammar

MAX_ENDINGS_TRIED: Final = 200_000

_WHITESPACE: Final = frozenset(b" \t\n\r")
_FREE_STRING: Final = 32  # a string that allows this many bytes is no key and no closed set
# So that an ending which has to invent characters invents plain ones.
_PREFERENCE: Final = list(
    dict.fromkeys([*b"0abcdefghijklmnopqrstuvwxyz", *range(32, 256), *range(32)])
)


class _JsonState(NamedTuple):
    in_string: bool = False
    escaped: bool = False

    def after(self, byte: int) -> "_JsonState":
        if self.escaped:
            return _JsonState(True)
        return _JsonState(
            self.in_string != (byte == ord('"')), self.in_string and byte == ord("\\")
        )

    def promising(self, allowed: set[int]) -> set[int]:
        if self.in_string:
            closes = not self.escaped and ord('"') in allowed and len(allowed) > _FREE_STRING
            return {ord('"')} if closes else {byte for byte in allowed if byte < 128} or allowed
        if allowed.issuperset(b'0"[{'):  # any value at all
            return {ord("0"), *allowed.intersection(b"]}")}
        closers = allowed.intersection(b"]}") or allowed.intersection(b",")
        return closers or allowed - _WHITESPACE or allowed


def shortest_ending(grammar: Grammar, output: bytes, json_so_far: bytes | None) -> bytes | None:
    """What completes `output`, or `None`. It ends in `json_so_far`, unless it ends in free text."""
    matcher = Engine(Vocabulary.of_bytes(), jit="off").compile(grammar).matcher()
    if not matcher.accept_text(output):
        return None
    if matcher.can_stop:
        return b""
    state = _JsonState()
    for byte in json_so_far or b"":
        state = state.after(byte)

    def next_bytes(state: _JsonState) -> Iterator[int]:
        bits = np.unpackbits(matcher.bitmask().view(np.uint8), bitorder="little")[:256]
        allowed = set(np.flatnonzero(bits).tolist())
        if json_so_far is not None:
            allowed = state.promising(allowed)
        return (byte for byte in _PREFERENCE if byte in allowed)

    queue, seen, tried = deque([(b"", state)]), {matcher.state_key()}, 0
    while queue and tried < MAX_ENDINGS_TRIED:
        ending, state = queue.popleft()
        matcher.accept_text(ending)
        for byte in next_bytes(state):
            tried += 1
            matcher.accept_text(bytes([byte]))
            if matcher.can_stop:
                return ending + bytes([byte])
            if (key := matcher.state_key()) not in seen:
                seen.add(key)
                queue.append((ending + bytes([byte]), state.after(byte)))
            matcher.rollback()
        matcher.rollback()
    return None
