"""Free text as an automaton, for when it has more conditions on it than `Text` can hold."""

from collections.abc import Iterable

from agentgrammar.grammar.automaton import Automaton
from agentgrammar.grammar.regular.algebra import complement
from agentgrammar.grammar.regular.budget import Budget
from agentgrammar.grammar.regular.expressions import ANYTHING, concat, either, word
from agentgrammar.grammar.regular.subsets import automaton_of


def text_without(
    strings: Iterable[str], endings: Iterable[str] = (), budget: Budget | None = None
) -> Automaton | None:
    """The texts that hold none of `strings` and end in none of `endings`."""
    holds_one = concat([either(map(word, strings)), ANYTHING])
    ends_in_one = either(map(word, endings))
    unwanted = concat([ANYTHING, either([holds_one, ends_in_one])])
    return complement(automaton_of(unwanted, budget or Budget()))
