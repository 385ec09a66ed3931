"""The position (Glushkov) automaton of an expression, with sets of positions as bits of an `int`.

A position is one character or class of the expression, with its counts written out. A state is the
set of positions that may come *next*; position 0 is the end of the expression. Assertions and
tallies are positions that take no character, which `assertions` and `counting` step over.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Final

from agentgrammar.grammar.automaton import Automaton
from agentgrammar.grammar.regular.charsets import ANY, Charset
from agentgrammar.grammar.regular.expressions import (
    ASSERTS,
    AnyOf,
    Assertion,
    Concat,
    Either,
    Expression,
    Loop,
    Machine,
    Tallied,
    Word,
)
from agentgrammar.grammar.regular.fuel import Fuel, check_states
from agentgrammar.grammar.regular.tables import Alphabet, Row, members

FINISH: Final = 1
"""The set that holds just the end of the expression."""

_LADDER_RUNGS: Final = 4  # fewer copies can't multiply the states by much


class Positions:
    def __init__(self, expression: Expression, fuel: Fuel) -> None:
        check_states(expression.size)
        fuel.spend(8 * expression.size)
        self.fuel: Final = fuel
        self.follow: Final = [0]
        """What may come after each position."""
        self.assertions: Final[dict[int, Assertion]] = {}
        self.contexts: Final[dict[Assertion, int]] = {}
        """The start of each assertion's context, after those of the assertions inside it."""
        self.tallies = 0
        self._sets: list[Charset] = [()]
        self._ladders: list[int] = []
        """For a position in a loop's body, all its optional copies. The highest comes first."""
        self.start: Final = self._enter(expression, FINISH)

        # By identity, as hashing a Unicode property for each of its copies would be slow.
        sets = {id(members): members for members in self._sets}
        fuel.spend(2 * sum(map(len, sets.values())))
        self.alphabet: Final = Alphabet(span for members in sets.values() for span in members)
        label = self.alphabet.label
        labels = {key: sum([label(*span) for span in members]) for key, members in sets.items()}
        self.labels: Final = [labels[id(members)] for members in self._sets]

        self.sink: Final = sum(
            1 << position
            for position, members in enumerate(self._sets)
            if members is ANY and self.follow[position] == (1 << position | FINISH)
        )
        """The positions of a closing `.*`, from which any text at all is a match."""

    def moves(self, state: int, shifted: int = 0) -> Row:
        """Where each character leads from `state`, as disjoint labels with their next positions.

        What follows from the positions in `shifted` is kept apart, in the bits above the rest.
        """
        labels, follow = self.labels, self.follow
        by_label: dict[int, int] = defaultdict(int)
        for position in members(state):
            by_label[labels[position]] |= follow[position]
        if shifted:
            for position in members(shifted):
                by_label[labels[position]] |= follow[position] << len(follow)
        self.fuel.spend((state | shifted).bit_count() * (2 + len(follow) // 2000))
        return disjoint(by_label.items(), self.fuel)

    def essential(self, state: int) -> int:
        """`state` without the positions whose matches another of its positions has anyway.

        That keeps a search for `a.{0,50}b` to 50 states, where the subsets would be 2**50.
        """
        if state & self.sink and state & FINISH:
            return state & self.sink | FINISH
        for ladder in self._ladders:
            if copies := state & ladder:
                state ^= copies ^ 1 << copies.bit_length() - 1
        self.fuel.spend(len(self._ladders))
        return state

    @property
    def has_spares(self) -> bool:
        """Whether `essential` may find anything to leave out."""
        return bool(self.sink or self._ladders)

    def _add(self, members: Charset, after: int) -> int:
        self._sets.append(members)
        self.follow.append(after)
        return 1 << len(self.follow) - 1

    def _enter(self, node: Expression, after: int) -> int:
        """Adds the positions of `node`, followed by `after`; returns those that may come first."""
        match node:
            case AnyOf():
                return self._add(node.members, after)
            case Word():
                for point in map(ord, reversed(node.text)):
                    after = self._add(((point, point),), after)
                return after
            case Concat():
                for part in reversed(node.parts):
                    after = self._enter(part, after)
                return after
            case Either():
                first = 0
                for option in node.options:
                    first |= self._enter(option, after)
                return first
            case Loop():
                return self._enter_loop(node, after)
            case Tallied():
                tally = self._add((), self._enter(node.body, after) & ~after)
                self.tallies |= tally
                return tally
            case Assertion():
                if node not in self.contexts:
                    self.contexts[node] = self._enter(node.context, FINISH)
                self.assertions[len(self.follow)] = node
                return self._add((), after)
            case Machine():
                return self._enter_machine(node.automaton, after)
        raise TypeError(f"{type(node).__name__} is not regular")

    def _enter_loop(self, loop: Loop, after: int) -> int:
        if loop.max is None:
            # The body is followed by its own start, which isn't known until it has been added.
            # Until then a position that is never used stands for it.
            again = self._add((), 0)
            begin = len(self.follow)
            first = self._enter(loop.body, after | again) & ~again
            self.fuel.spend(len(self.follow) - begin)
            for position in range(begin, len(self.follow)):
                if self.follow[position] & again:
                    self.follow[position] = self.follow[position] ^ again | first
            required = loop.min - 1
            if not loop.min:
                first |= after
        else:
            first = after
            begin = len(self.follow)
            optional = loop.max - loop.min
            for _ in range(optional):
                first = self._enter(loop.body, first) | after
            if optional >= _LADDER_RUNGS and not loop.holds & ASSERTS:
                stride = (len(self.follow) - begin) // optional
                ladder = sum(1 << begin + stride * copy for copy in range(optional))
                self._ladders += [ladder << offset for offset in range(stride)]
            required = loop.min
        for _ in range(required):
            first = self._enter(loop.body, first)
        return first

    def _enter_machine(self, automaton: Automaton, after: int) -> int:
        entries = [after if accepts else 0 for accepts in automaton.accepting]
        targets = {}
        for source, edges in enumerate(automaton.edges):
            self.fuel.spend(len(edges))
            spans = defaultdict(list)
            for first, last, target, _ in edges:
                spans[target].append((first, last))
            for target, ranges in spans.items():
                targets[len(self.follow)] = target
                entries[source] |= self._add(tuple(ranges), 0)
        for position, target in targets.items():
            self.follow[position] = entries[target]
        return entries[0]


def disjoint(moves: Iterable[tuple[int, int]], fuel: Fuel) -> Row:
    """Cuts overlapping labels apart. Where several overlap, their sets of positions unite."""
    regions: Row = []
    covered = 0
    for label, positions in moves:
        if label & covered:
            fuel.spend(len(regions))
            for index in range(len(regions)):
                region, others = regions[index]
                if shared := region & label:
                    regions[index] = (shared, others | positions)
                    if shared != region:
                        regions.append((region ^ shared, others))
        if fresh := label & ~covered:
            regions.append((fresh, positions))
            covered |= fresh
    return regions
