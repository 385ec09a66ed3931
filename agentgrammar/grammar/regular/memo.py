"""One memo for the toolkit's pure functions, bounded in bytes.

An automaton has anything from one edge to half a million, so a bound on the number of entries, as
`lru_cache` has, would let a stranger's patterns pin gigabytes.
"""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from functools import wraps
from typing import Any, Final, ParamSpec, TypeVar

from agentgrammar.grammar.automaton import Automaton
from agentgrammar.grammar.nodes import Chars, Grammar, descendants

MAX_PATTERN_MEMO_BYTES: Final = 2**25
"""Roughly what is kept of recent patterns, EBNF grammars and operations on automata."""

_P = ParamSpec("_P")
_R = TypeVar("_R")

_OBJECT_BYTES: Final = 200
_EDGE_BYTES: Final = 80
_CHARACTER_BYTES: Final = 16  # with the literals and rules that are made of it


class Memo:
    """Drops its oldest entries first, so a hit changes nothing and needs no lock."""

    def __init__(self, capacity: int) -> None:
        self.entries: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        self._capacity = capacity
        self._size = 0
        self._lock = threading.Lock()

    def __call__(self, function: Callable[_P, _R]) -> Callable[_P, _R]:
        @wraps(function)
        def remembering(*args: _P.args, **kwargs: _P.kwargs) -> _R:
            key = (function, args, *kwargs.items())
            result: _R
            if entry := self.entries.get(key):
                result = entry[0]
            else:
                result = function(*args, **kwargs)
                self.add(key, result, _size_of((*args, result)))
            return result

        return remembering

    def clear(self) -> None:
        with self._lock:
            self.entries.clear()
            self._size = 0

    def add(self, key: Hashable, result: object, size: int) -> None:
        with self._lock:
            if size <= self._capacity and key not in self.entries:
                self.entries[key] = result, size
                self._size += size
            while self._size > self._capacity:
                _, (_, freed) = self.entries.popitem(last=False)
                self._size -= freed


memoised: Final = Memo(MAX_PATTERN_MEMO_BYTES)


def _size_of(value: object) -> int:
    match value:
        case str():
            return _CHARACTER_BYTES * len(value)
        case tuple():
            return _OBJECT_BYTES + sum(map(_size_of, value))
        case Automaton():
            return _EDGE_BYTES * (len(value.edges) + sum(map(len, value.edges)))
        case Chars():
            return _OBJECT_BYTES + _size_of(value.automaton)
        case Grammar():
            nodes = descendants(value)
            return sum(
                _size_of(node) if isinstance(node, Chars) else _OBJECT_BYTES for node in nodes
            )
    return _OBJECT_BYTES
