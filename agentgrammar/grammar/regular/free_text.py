"""Free text as an automaton, for when it has more conditions on it than `Text` can hold."""

from collections.abc import Iterable
from typing import Final

from agentgrammar.grammar.automaton import Automaton
from agentgrammar.grammar.nodes import Chars, Grammar
from agentgrammar.grammar.regular.algebra import complement, intersect
from agentgrammar.grammar.regular.expressions import ANYTHING, concat, either, word
from agentgrammar.grammar.regular.fuel import Fuel
from agentgrammar.grammar.regular.lengths import chars
from agentgrammar.grammar.regular.patterns import (
    pattern_automaton,
    pattern_grammar,
    pattern_outline,
)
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
    strings: Iterable[str], endings: Iterable[str] = (), fuel: Fuel | None = None
) -> Automaton | None:
    """The texts that hold none of `strings` and end in none of `endings`."""
    holds_one = concat([either(map(word, strings)), ANYTHING])
    ends_in_one = either(map(word, endings))
    unwanted = concat([ANYTHING, either([holds_one, ends_in_one])])
    return complement(automaton_of(unwanted, fuel or Fuel()))


def matching_text(pattern: str, end: str, least: int, most: int | None) -> Grammar:
    """The texts of such a length that `pattern` is found in and `end`, if there is one, is not.

    The pattern's counts are written out as states only as a last resort.
    """
    text = pattern_grammar(pattern, search=True, encoding="text", min_length=least, max_length=most)
    if not end:
        return text
    allowed = text_without([end])
    if isinstance(text, Chars) and all(edge[3] for row in text.automaton.edges for edge in row):
        return chars(intersect(text.automaton, allowed), "text", text.min, text.max)
    if not intersect(pattern_outline(pattern, search=True), complement(allowed)):
        return text
    return chars(intersect(pattern_automaton(pattern, search=True), allowed), "text", least, most)


def limited_text(excludes: Iterable[str], max_chars: int, max_tokens: int) -> Grammar:
    """Free text under both limits. The engine keeps one count, so the characters become states."""
    fuel = Fuel()
    unlimited = text_without(excludes, fuel=fuel)
    assert unlimited is not None  # it has the empty text
    places, numbers, edges = [(0, 0)], {(0, 0): 0}, []
    for state, length in places:
        onward = unlimited.edges[state] if length < max_chars else ()
        fuel.spend(_STATE_COST + _EDGE_COST * len(onward))
        for _, _, target, _ in onward:
            if numbers.setdefault((target, length + 1), len(places)) == len(places):
                places.append((target, length + 1))
        edges.append([(first, last, numbers[to, length + 1], 0) for first, last, to, _ in onward])
    return FreeText(Automaton(edges, [True] * len(places)), max_tokens)
