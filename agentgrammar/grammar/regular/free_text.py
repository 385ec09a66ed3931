"""Free text as an automaton, for when it has more conditions on it than `Text` can hold."""

from collections.abc import Iterable
from typing import Final

from agentgrammar.grammar.automaton import Automaton
from agentgrammar.grammar.nodes import Grammar
from agentgrammar.grammar.regular.algebra import complement
from agentgrammar.grammar.regular.budget import Budget
from agentgrammar.grammar.regular.expressions import ANYTHING, concat, either, word
from agentgrammar.grammar.regular.subsets import automaton_of

_STATE_COST: Final = 150
_EDGE_COST: Final = 25  # both with the time to lower it


class FreeText(Grammar):
    """What `automaton` accepts, within a budget of tokens as for `Text`, which is lowered to this.

    Its edges weigh nothing. Under a budget, none leads back to its start.
    """

    __slots__ = ("automaton", "max_tokens")

    def __init__(self, automaton: Automaton, max_tokens: int | None) -> None:
        self.automaton: Final = automaton
        self.max_tokens: Final = max_tokens
        self._define(f"free-text {automaton.digest.hex()} {max_tokens}", True)
        self.size += automaton.size


def text_without(
    strings: Iterable[str], endings: Iterable[str] = (), budget: Budget | None = None
) -> Automaton | None:
    """The texts that hold none of `strings` and end in none of `endings`."""
    holds_one = concat([either(map(word, strings)), ANYTHING])
    ends_in_one = either(map(word, endings))
    unwanted = concat([ANYTHING, either([holds_one, ends_in_one])])
    return complement(automaton_of(unwanted, budget or Budget()))


def limited_text(excludes: Iterable[str], max_chars: int, max_tokens: int) -> Grammar:
    """Free text under both limits. The engine keeps one count, so the characters become states."""
    budget = Budget()
    unlimited = text_without(excludes, budget=budget)
    assert unlimited is not None  # it has the empty text
    places, numbers, edges = [(0, 0)], {(0, 0): 0}, []
    for state, length in places:
        onward = unlimited.edges[state] if length < max_chars else ()
        budget.spend(_STATE_COST + _EDGE_COST * len(onward))
        for _, _, target, _ in onward:
            if numbers.setdefault((target, length + 1), len(places)) == len(places):
                places.append((target, length + 1))
        edges.append([(first, last, numbers[to, length + 1], 0) for first, last, to, _ in onward])
    return FreeText(Automaton(edges, [True] * len(places)), max_tokens)
