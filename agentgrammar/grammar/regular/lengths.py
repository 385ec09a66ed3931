"""From an automaton and bounds on its weight to a `Chars` leaf that has no dead ends."""

from collections import deque
from math import inf

from agentgrammar.grammar.automaton import Automaton
from agentgrammar.grammar.checks import MAX_COUNT, check_bounds
from agentgrammar.grammar.nodes import EMPTY, NOTHING, Chars, Encoding, Grammar
from agentgrammar.grammar.regular.algebra import alphabet_of, table_of
from agentgrammar.grammar.regular.fuel import Fuel, check_states
from agentgrammar.grammar.regular.memo import memoised
from agentgrammar.grammar.regular.tables import explore, minimal


def chars(
    automaton: Automaton | None, encoding: Encoding = "text", min: int = 0, max: int | None = None
) -> Grammar:
    """The texts of `automaton` that have `min` to `max` code points, or `NOTHING` if none has."""
    if automaton is None or (max is not None and min > max):
        return NOTHING
    leaf = weighed(automaton, encoding, min, max)
    if leaf is None:
        return chars(_at_least(automaton, min), encoding, 0, max)
    return leaf


def weighed(automaton: Automaton, encoding: Encoding, low: int, high: int | None) -> Grammar | None:
    """The texts of weight `low..high`, or `None` if the engine can't hold this one to `low`."""
    if low or high is not None:
        lightest, heaviest, stretches = _weights(automaton)
        if low > heaviest or (high is not None and high < lightest):
            return NOTHING
        if low <= lightest:
            low = 0
        elif not stretches:
            return None
        if high is not None and high >= heaviest:
            high = None
        if high is not None:
            high = min(high, MAX_COUNT)  # schemas write 2**31 - 1 for "no bound"
        check_bounds(low, None, "the least length", "")
    return Chars(automaton, encoding, low, high) if automaton.edges[0] else EMPTY


@memoised
def _weights(automaton: Automaton) -> tuple[int, float, bool]:
    """The least and the greatest weight of a text, and whether `Chars` may have a lower bound."""
    incoming: list[set[tuple[int, int]]] = [set() for _ in automaton.edges]
    for source, edges in enumerate(automaton.edges):
        for _, _, target, weight in edges:
            incoming[target].add((source, weight))

    remaining: dict[int, int] = {}
    queue = deque((state, 0) for state, accepts in enumerate(automaton.accepting) if accepts)
    while queue:
        state, distance = queue.popleft()
        if state not in remaining:
            remaining[state] = distance
            for source, weight in incoming[state]:
                (queue.append if weight else queue.appendleft)((source, distance + weight))

    # The states that can finish with weight w + 1 follow from those that can with w, and more of
    # the latter give more of the former. So if the sets grow from 0 to 1, they grow for ever.
    free = [state for state, distance in remaining.items() if not distance]
    by_one = {source for state in free for source, weight in incoming[state] if weight}
    pending = list(by_one)
    for state in pending:
        for source, weight in incoming[state]:
            if not weight and source not in by_one:
                by_one.add(source)
                pending.append(source)
    return remaining[0], _heaviest(incoming), by_one.issuperset(free)


def _heaviest(incoming: list[set[tuple[int, int]]]) -> float:
    """The weight of the heaviest path from the start; infinite if there is any cycle."""
    unsettled = [0] * len(incoming)
    for sources in incoming:
        for source, _ in sources:
            unsettled[source] += 1
    heaviest = [0] * len(incoming)
    settled = [state for state, count in enumerate(unsettled) if not count]
    for state in settled:
        for source, weight in incoming[state]:
            heaviest[source] = max(heaviest[source], heaviest[state] + weight)
            unsettled[source] -= 1
            if not unsettled[source]:
                settled.append(source)
    return inf if unsettled[0] else heaviest[0]


@memoised
def _at_least(automaton: Automaton, length: int) -> Automaton | None:
    """Unrolls a lower bound: each state also counts the characters that are still owed."""
    check_states(length)
    fuel = Fuel()
    alphabet = alphabet_of(automaton)
    table = table_of(automaton, alphabet)

    def step(place: tuple[int, int]) -> list[tuple[int, tuple[int, int]]]:
        state, owed = place
        return [(label, (target, owed and owed - 1)) for label, target in table[state]]

    places, rows = explore((0, length), step, fuel)
    accepting = [automaton.accepting[state] and not owed for state, owed in places]
    return minimal(rows, accepting, alphabet, fuel)
