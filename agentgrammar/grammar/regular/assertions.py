"""The states of an automaton for an expression with anchors, word boundaries or lookaround.

A *thread* is a set of next positions, with the promises that it made on the way: one for each
lookahead passed, which is itself a set of threads that must, or must not, match the rest of the
text. Each lookbehind runs beside them from the start of the text, so its verdict is always ready.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Final, TypeAlias

from agentgrammar.grammar.regular.expressions import Assertion
from agentgrammar.grammar.regular.positions import FINISH, Positions, disjoint
from agentgrammar.grammar.regular.tables import members

Promise: TypeAlias = tuple[bool, "Threads"]
"""`(wanted, threads)`: whether the threads are to match the rest of the text."""
Thread: TypeAlias = tuple[frozenset[Promise], int]
Threads: TypeAlias = frozenset[Thread]
Place: TypeAlias = tuple[Threads, tuple[Threads, ...]]
"""The threads of the expression, and those of each lookbehind."""

_FREE: Final[frozenset[Promise]] = frozenset()
_THREAD_COST: Final = 12


class Lookaround:
    """In the methods, `passing` is the set of lookbehind positions whose verdict is yes."""

    def __init__(self, positions: Positions) -> None:
        self._positions = positions
        self._spend = positions.fuel.spend
        mentions: dict[Assertion, int] = defaultdict(int)
        for position, assertion in positions.assertions.items():
            mentions[assertion] |= 1 << position
        self._assertions = sum(mentions.values())
        self._lookbehinds = [(look, mentions[look]) for look in positions.contexts if look.behind]

        readers: dict[int, int] = defaultdict(int)
        for position, label in enumerate(positions.labels):
            readers[label] |= 1 << position
        # Each label that no position tells apart, with the positions that read it.
        self._letters = disjoint(readers.items(), positions.fuel)
        self._advanced: dict[tuple[Threads, int, int], Threads] = {}

    def start(self) -> Place:
        passing = 0
        behind = []
        for look, mentions in self._lookbehinds:
            behind.append(self._settle([(_FREE, self._positions.contexts[look])], passing))
            if self._may_end(behind[-1]) != look.negated:
                passing |= mentions
        return self._settle([(_FREE, self._positions.start)], passing), tuple(behind)

    def moves(self, place: Place) -> Iterator[tuple[int, Place]]:
        threads, before = place
        for label, readers in self._letters:
            self._spend(_THREAD_COST * (1 + len(before)))
            passing = 0
            behind = []
            for (look, mentions), context in zip(self._lookbehinds, before, strict=True):
                behind.append(self._advance(context, readers, passing))
                if self._may_end(behind[-1]) != look.negated:
                    passing |= mentions
            if survivors := self._advance(threads, readers, passing):
                yield label, (survivors, tuple(behind))

    def accepts(self, place: Place) -> bool:
        return self._may_end(place[0])

    def _may_end(self, threads: Threads) -> bool:
        self._spend(len(threads))
        return any(
            state & FINISH and all(self._may_end(rest) == wanted for wanted, rest in promises)
            for promises, state in threads
        )

    def _advance(self, threads: Threads, readers: int, passing: int) -> Threads:
        """The threads after a character that the positions in `readers` take."""
        key = (threads, readers, passing)
        if key not in self._advanced:
            moved = []
            for promises, state in threads:
                self._spend(_THREAD_COST * (1 + len(promises)) + (state & readers).bit_count())
                after = 0
                for position in members(state & readers):
                    after |= self._positions.follow[position]
                if after:
                    kept = self._undecided(
                        [
                            (wanted, self._advance(rest, readers, passing))
                            for wanted, rest in promises
                        ]
                    )
                    if kept is not None:
                        moved.append((kept, after))
            self._advanced[key] = self._settle(moved, passing)
        return self._advanced[key]

    def _undecided(self, promises: list[Promise]) -> frozenset[Promise] | None:
        """The promises that the rest of the text will decide, or `None` if one is broken."""
        kept = []
        for wanted, threads in promises:
            if threads and not self._is_certain(threads):
                kept.append((wanted, threads))
            elif wanted != bool(threads):
                return None
        return frozenset(kept)

    def _is_certain(self, threads: Threads) -> bool:
        sink = self._positions.sink
        return any(not promises and state & sink and state & FINISH for promises, state in threads)

    def _settle(self, pending: list[Thread], passing: int) -> Threads:
        """Steps over the assertions that are next, and unites threads with the same promises."""
        reached: dict[frozenset[Promise], int] = defaultdict(int)
        while pending:
            self._spend(_THREAD_COST)
            promises, state = pending.pop()
            fresh = state & ~reached[promises]
            reached[promises] |= fresh
            for position in members(fresh & self._assertions):
                self._spend(1 + len(promises))
                look = self._positions.assertions[position]
                after = self._positions.follow[position]
                if not look.behind:
                    context = self._settle([(_FREE, self._positions.contexts[look])], passing)
                    if (promise := self._undecided([(not look.negated, context)])) is not None:
                        pending.append((promises | promise, after))
                elif passing >> position & 1:
                    pending.append((promises, after))
        threads = frozenset(
            (promises, self._positions.essential(state & ~self._assertions))
            for promises, state in reached.items()
            if state & ~self._assertions
        )
        if self._is_certain(threads):
            return frozenset(thread for thread in threads if not thread[0])
        return threads
