"""Memos for pure functions, bounded in bytes and safe to fork.

An automaton has anything from one edge to half a million, so a bound on the number of entries, as
`lru_cache` has, would let a stranger's patterns pin gigabytes.
"""

import functools
import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from contextlib import nullcontext
from typing import Any, Final, ParamSpec, TypeVar
from weakref import WeakSet

from agentgrammar.grammar.automaton import Automaton
from agentgrammar.grammar.nodes import Chars, Grammar, descendants

MAX_PATTERN_MEMO_BYTES: Final = 2**25
"""Roughly what is kept of recent patterns, EBNF grammars and operations on automata."""

_P = ParamSpec("_P")
_R = TypeVar("_R")

_OBJECT_BYTES: Final = 200
_CHARACTER_BYTES: Final = 16  # with the literals and rules that are made of it

_memos: Final[WeakSet["Memo"]] = WeakSet()


class Memo:
    """Drops its oldest entries first, so a hit changes nothing and needs no lock."""

    def __init__(self, capacity: int) -> None:
        self.entries: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        self._capacity = capacity
        self._size = 0
        self._lock = threading.Lock()
        _memos.add(self)

    def __call__(self, function: Callable[_P, _R]) -> Callable[_P, _R]:
        return self.sized(lambda *values: _size_of(values))(function)

    def sized(self, size_of: Callable[..., int]) -> Callable[[Callable[_P, _R]], Callable[_P, _R]]:
        """A decorator whose entries count as `size_of(result, *arguments)` bytes."""

        def decorate(function: Callable[_P, _R]) -> Callable[_P, _R]:
            @functools.wraps(function)
            def remembering(*args: _P.args, **kwargs: _P.kwargs) -> _R:
                key = (function, args, *kwargs.items())
                result: _R
                if entry := self.entries.get(key):
                    result = entry[0]
                else:
                    result = function(*args, **kwargs)
                    self.add(key, result, size_of(result, *args))
                return result

            return remembering

        return decorate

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


class cached_property(functools.cached_property[_R]):
    """Without Python 3.11's lock, which all instances share and a forked child may find held."""

    def __init__(self, function: Callable[[Any], _R]) -> None:
        super().__init__(function)
        self.lock = nullcontext()


def _recover_after_fork() -> None:
    """The thread that was changing a memo doesn't exist in the child, so that memo starts anew."""
    for memo in _memos:
        if memo._lock.locked():
            memo._lock = threading.Lock()
            memo.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_recover_after_fork)


def _size_of(value: object) -> int:
    match value:
        case str():
            return _CHARACTER_BYTES * len(value)
        case tuple() | frozenset():
            return _OBJECT_BYTES + sum(map(_size_of, value))
        case Automaton() | Chars():
            return value.size
        case Grammar():
            nodes = descendants(value)
            return sum(node.size if isinstance(node, Chars) else _OBJECT_BYTES for node in nodes)
    return _OBJECT_BYTES
