"""Set operations on automata whose weights are all 1. `None` is the automaton of no text."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from operator import and_, gt, itemgetter, or_
from typing import Final

from agentgrammar.grammar.automaton import SCALAR_VALUES, Automaton
from agentgrammar.grammar.regular.charsets import charset
from agentgrammar.grammar.regular.fuel import Fuel
from agentgrammar.grammar.regular.memo import memoised
from agentgrammar.grammar.regular.tables import Alphabet, Row, State, explore, minimal

ANY_TEXT: Final = Automaton([[(first, last, 0, 1) for first, last in SCALAR_VALUES]], [True])

_DEAD: Final = -1


def accepts(automaton: Automaton | None, text: str) -> bool:
    if automaton is None:
        return False
    state = 0
    for point in map(ord, text):
        edges = automaton.edges[state]
        index = bisect_right(edges, point, key=itemgetter(0)) - 1
        if index < 0 or edges[index][1] < point:
            return False
        state = edges[index][2]
    return automaton.accepting[state]


def determinize(
    start: State,
    step: Callable[[State], Iterable[tuple[int, int, State]]],
    is_accepting: Callable[[State], bool],
) -> Automaton | None:
    """The automaton of a transition function over any hashable states.

    `step(state)` gives `(first, last, next_state)` for ranges of code points that don't overlap.
    """
    fuel = Fuel()

    def moves(state: State) -> Iterator[tuple[tuple[int, int], State]]:
        for first, last, target in step(state):
            yield (first, last), target

    states, rows = explore(start, moves, fuel)
    sets = {span: charset([span]) for span in {span for row in rows for span, _ in row}}
    alphabet = Alphabet(span for members in sets.values() for span in members)
    labels = {key: sum(alphabet.label(*span) for span in members) for key, members in sets.items()}
    table = [[(labels[span], target) for span, target in row if labels[span]] for row in rows]
    return minimal(table, [is_accepting(state) for state in states], alphabet, fuel)


def from_strings(strings: Iterable[str]) -> Automaton | None:
    words = sorted(set(strings))
    if not words:
        return None

    # A node of the trie is the slice of the sorted words that share a prefix, and its length.
    def step(node: tuple[int, int, int]) -> Iterator[tuple[int, int, tuple[int, int, int]]]:
        start, stop, depth = node
        start += len(words[start]) == depth
        for char, run in groupby(words[start:stop], key=itemgetter(depth)):
            count = len(list(run))
            yield ord(char), ord(char), (start, start + count, depth + 1)
            start += count

    return determinize((0, len(words), 0), step, lambda node: len(words[node[0]]) == node[2])


def intersect(a: Automaton | None, b: Automaton | None) -> Automaton | None:
    if a is None or b is None:
        return None
    if a in (b, ANY_TEXT):
        return b
    return a if b == ANY_TEXT else _product(a, b, and_)


def union(a: Automaton | None, b: Automaton | None) -> Automaton | None:
    if a is None or b is None:
        return a or b
    return a if a == b else _product(a, b, or_)


def complement(a: Automaton | None) -> Automaton | None:
    return ANY_TEXT if a is None else _product(ANY_TEXT, a, gt)


def table_of(automaton: Automaton, alphabet: Alphabet) -> list[Row]:
    rows = []
    for edges in automaton.edges:
        labels: dict[int, int] = {}
        for first, last, target, _ in edges:
            labels[target] = labels.get(target, 0) | alphabet.label(first, last)
        rows.append([(label, target) for target, label in labels.items()])
    return rows


def alphabet_of(*automata: Automaton) -> Alphabet:
    return Alphabet(edge[:2] for automaton in automata for row in automaton.edges for edge in row)


@memoised
def _product(a: Automaton, b: Automaton, keep: Callable[[int, int], int]) -> Automaton | None:
    return product(a, b, keep, Fuel())


def product(
    a: Automaton, b: Automaton, keep: Callable[[int, int], int], fuel: Fuel
) -> Automaton | None:
    """Runs both at once. `keep` says from each one's verdict, 0 or 1, whether to accept."""
    fuel.spend(4 * sum(map(len, a.edges + b.edges)))
    alphabet = alphabet_of(a, b)
    everything = (1 << alphabet.width) - 1
    a_rows, b_rows = table_of(a, alphabet), table_of(b, alphabet)
    for rows, outlives in ((a_rows, keep(0, 1)), (b_rows, keep(1, 0))):
        if outlives:  # the other automaton may go on alone, with this one in its `_DEAD` state
            rows.append([])
            for row in rows:
                row.append((everything - sum(label for label, _ in row), _DEAD))

    def step(pair: tuple[int, int]) -> list[tuple[int, tuple[int, int]]]:
        a_row, b_row = a_rows[pair[0]], b_rows[pair[1]]
        fuel.spend(len(a_row) * len(b_row) // 2)
        return [
            (shared, (a_target, b_target))
            for a_label, a_target in a_row
            for b_label, b_target in b_row
            if (shared := a_label & b_label) and not a_target == b_target == _DEAD
        ]

    pairs, rows = explore((0, 0), step, fuel)
    a_accepts, b_accepts = (*a.accepting, False), (*b.accepting, False)
    accepting = [bool(keep(a_accepts[x], b_accepts[y])) for x, y in pairs]
    return minimal(rows, accepting, alphabet, fuel)
