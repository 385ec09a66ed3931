"""Transition tables: automata under construction, and their way to a minimal `Automaton`.

The code points are cut into classes that no set in play tells apart, and a *label* is a set of
classes as the bits of an `int`. So the 650 ranges of `\\p{L}` cost one AND, as `[a-z]` does. The
low half of a label is for steps of weight 1, and the high half for the same steps with weight 0.
"""

from collections.abc import Callable, Hashable, Iterable
from typing import Final, TypeVar

from agentgrammar.errors import LimitError
from agentgrammar.grammar.automaton import Automaton, Edge
from agentgrammar.grammar.regular.charsets import Range
from agentgrammar.grammar.regular.fuel import Fuel, check_states

State = TypeVar("State", bound=Hashable)
Label = TypeVar("Label")

Row = list[tuple[int, int]]
"""A state's moves as `(label, target)`, with disjoint labels."""

# What these cost in all, from being found to being written out, in steps of a `Fuel`.
_STATE_COST: Final = 30
_MOVE_COST: Final = 8
_EDGE_COST: Final = 3


class Alphabet:
    """The classes of code points that some ranges tell apart."""

    __slots__ = ("_bits", "_cuts", "_spans", "width")

    def __init__(self, ranges: Iterable[Range]) -> None:
        self._cuts = sorted({cut for first, last in ranges for cut in (first, last + 1)})
        self._bits = {cut: index for index, cut in enumerate(self._cuts)}
        self._spans: dict[int, list[tuple[int, int, int]]] = {}
        self.width: Final = len(self._cuts)
        check_states(self.width // 2)

    def label(self, first: int, last: int) -> int:
        return (1 << self._bits[last + 1]) - (1 << self._bits[first])

    def spans(self, label: int) -> list[tuple[int, int, int]]:
        """The label as `(first, last, weight)`."""
        spans = self._spans.get(label)
        if spans is None:
            spans = self._spans[label] = []
            # A run of ones starts and ends where a bit differs from its neighbour.
            changes = members(label ^ (label << 1))
            for start, stop in zip(changes[::2], changes[1::2], strict=True):
                first, after = self._cuts[start % self.width], self._cuts[stop % self.width]
                spans.append((first, after - 1, int(start < self.width)))
        return spans


def members(bits: int) -> list[int]:
    """The indices of the set bits, in order."""
    found = []
    while bits:
        index = bits.bit_length() - 1
        found.append(index)
        bits ^= 1 << index
    found.reverse()
    return found


def explore(
    start: State, step: Callable[[State], Iterable[tuple[Label, State]]], fuel: Fuel
) -> tuple[list[State], list[list[tuple[Label, int]]]]:
    """Every state that `step` leads to from `start`, and the moves of each."""
    states = [start]
    numbers = {start: 0}
    rows = []
    for state in states:
        row = []
        for label, target in step(state):
            number = numbers.setdefault(target, len(states))
            if number == len(states):
                states.append(target)
            row.append((label, number))
        rows.append(row)
        fuel.spend(_STATE_COST + _MOVE_COST * len(row))
        check_states(len(states))
    return states, rows


def minimal(
    rows: list[Row], accepting: list[bool], alphabet: Alphabet, fuel: Fuel
) -> Automaton | None:
    """The smallest automaton that does what the table does, numbered breadth first."""
    blocks = _equivalent_states(rows, accepting)
    if blocks[0] < 0:
        return None
    order = [0]
    numbers = {blocks[0]: 0}
    table = []
    for state in order:
        labels: dict[int, int] = {}
        samples: dict[int, int] = {}
        for label, target in rows[state]:
            if (block := blocks[target]) >= 0:
                labels[block] = labels.get(block, 0) | label
                samples[block] = target
        spans = [(span, block) for block, label in labels.items() for span in alphabet.spans(label)]
        fuel.spend(_EDGE_COST * len(spans))
        spans.sort()
        edges: list[Edge] = []
        for (first, last, weight), block in spans:
            if block not in numbers:
                numbers[block] = len(order)
                order.append(samples[block])
            edges.append((first, last, numbers[block], weight))
        table.append(edges)
    if fuel.ranges and sum(edge[0] > 0x7F for row in table for edge in row) > fuel.ranges:
        raise LimitError(
            f"the automaton has more ranges than the limit MAX_UNICODE_RANGES ({fuel.ranges}); "
            "[A-Za-z0-9_] needs far fewer than \\w"
        )
    return Automaton(table, [accepting[state] for state in order])


def _equivalent_states(rows: list[Row], accepting: list[bool]) -> list[int]:
    """For each state the number of its class, or -1 if it can't reach an accepting state.

    This is Hopcroft's algorithm, splitting by whole labels where it would take one letter a time.
    """
    incoming: list[Row] = [[] for _ in rows]
    for source, row in enumerate(rows):
        for label, target in row:
            incoming[target].append((label, source))

    block_of = [0 if accepts else -1 for accepts in accepting]
    live = [state for state, accepts in enumerate(accepting) if accepts]
    finals = len(live)
    for state in live:
        for _, source in incoming[state]:
            if block_of[source] < 0:
                block_of[source] = 1
                live.append(source)

    blocks = [set(live[:finals]), set(live[finals:])]
    splitters = {0, 1}
    while splitters:
        entries: dict[int, int] = {}
        for state in blocks[splitters.pop()]:
            for label, source in incoming[state]:
                entries[source] = entries.get(source, 0) | label
        touched: dict[int, dict[int, set[int]]] = {}
        for source, label in entries.items():
            if len(blocks[block := block_of[source]]) > 1:
                touched.setdefault(block, {}).setdefault(label, set()).add(source)
        for block, by_label in touched.items():
            groups = list(by_label.values())
            for group in groups:
                blocks[block] -= group
            if not blocks[block]:
                blocks[block] = groups.pop()
            pieces = [block]
            for group in groups:
                for state in group:
                    block_of[state] = len(blocks)
                pieces.append(len(blocks))
                blocks.append(group)
            if block not in splitters:
                # What the largest piece would split, the whole and the other pieces do.
                pieces.remove(max(pieces, key=lambda piece: len(blocks[piece])))
            splitters.update(pieces)
    return block_of
