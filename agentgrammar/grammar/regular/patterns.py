"""From a pattern to a grammar or an automaton."""

from math import inf

from agentgrammar.errors import GrammarError
from agentgrammar.grammar.automaton import Automaton
from agentgrammar.grammar.nodes import NOTHING, Encoding, Grammar
from agentgrammar.grammar.regular.anchors import (
    hoist_length_checks,
    parts_of,
    split_before_assertions,
    whole_text,
)
from agentgrammar.grammar.regular.expressions import (
    ANYTHING,
    ASSERTS,
    LARGE_COUNT,
    Concat,
    Either,
    Expression,
    Loop,
    Machine,
    concat,
    either,
    loop,
)
from agentgrammar.grammar.regular.fuel import Fuel
from agentgrammar.grammar.regular.fusion import Fusion, count_as_length
from agentgrammar.grammar.regular.lengths import chars
from agentgrammar.grammar.regular.memo import memoised
from agentgrammar.grammar.regular.subsets import automaton_of
from agentgrammar.grammar.regular.syntax import parse


def regex(pattern: str) -> Grammar:
    """The texts that `pattern` matches as a whole. The syntax is ECMAScript's, or Python's."""
    if not isinstance(pattern, str):
        raise GrammarError(f"regex() takes a pattern as a string, not {type(pattern).__name__}")
    grammar = pattern_grammar(pattern, search=False, encoding="text")
    if grammar is NOTHING:
        raise GrammarError(f"the pattern {pattern[:60]!r} matches no text")
    return grammar


@memoised
def pattern_automaton(pattern: str, *, search: bool) -> Automaton | None:
    """The texts that `pattern` matches: as a whole, or anywhere in them if `search`."""
    fuel = Fuel()
    return automaton_of(whole_text(parse(pattern, fuel), search=search), fuel)


@memoised
def pattern_outline(pattern: str, *, search: bool) -> Automaton | None:
    """A superset of `pattern_automaton` that ignores large counts, so it stays small."""
    fuel = Fuel()
    return automaton_of(_uncounted(whole_text(parse(pattern, fuel), search=search)), fuel)


@memoised
def pattern_grammar(
    pattern: str,
    *,
    search: bool,
    encoding: Encoding,
    min_length: int = 0,
    max_length: int | None = None,
) -> Grammar:
    """As `pattern_automaton`, within bounds on the length, and with large counts kept as counts."""
    fuel = Fuel()
    expression = whole_text(parse(pattern, fuel), search=search)
    low, high = min_length, inf if max_length is None else max_length
    if expression.holds & ASSERTS:
        expression, least, most = hoist_length_checks(expression)
        low, high = max(low, least), min(high, most)
    if low <= expression.shortest and expression.longest <= high:
        if not expression.holds & ASSERTS:
            return _fused(expression, encoding, fuel)
        # The counts ahead of the assertions, as in a URL's `{1,256}...\b`, need not be unrolled.
        head, tail = split_before_assertions(expression)
        if head.holds & LARGE_COUNT:
            ending = automaton_of(tail, fuel)
            return _fused(concat([head, Machine(ending)]), encoding, fuel) if ending else NOTHING

    # One automaton has to see the whole text, and its weight has to be the length.
    parts = parts_of(expression)
    widest = max(range(len(parts)), key=lambda at: parts[at].longest - parts[at].shortest)
    if by_length := count_as_length(parts, widest):
        expression, least, most = by_length
        low, high = max(low, least), min(high, most)
    automaton = automaton_of(_within(expression, high), fuel)
    return chars(automaton, encoding, low, None if high == inf else int(high))


def _fused(expression: Expression, encoding: Encoding, fuel: Fuel) -> Grammar:
    fusion = Fusion(encoding, fuel)
    # After a leading `.*` a count may start anywhere, and the parser would follow every start.
    searches = expression.holds & LARGE_COUNT and parts_of(expression)[0] is ANYTHING
    return (searches and fusion.unrolled(expression)) or fusion.grammar(expression)


def _uncounted(node: Expression) -> Expression:
    """Assertions are left as they are: one that is negated would tighten."""
    match node:
        case Concat() if node.holds & LARGE_COUNT:
            return concat(map(_uncounted, node.parts))
        case Either() if node.holds & LARGE_COUNT:
            return either([_uncounted(option) for option in node.options])
        case Loop() if node.holds & LARGE_COUNT:
            bounds = (min(node.min, 1), None) if node.is_large else (node.min, node.max)
            return loop(_uncounted(node.body), *bounds)
    return node


def _within(node: Expression, length: float) -> Expression:
    """Drops the upper counts that no text of at most `length` code points can exceed."""
    match node:
        case Concat() if node.holds & LARGE_COUNT:
            spare = length - node.shortest
            return concat([_within(part, spare + part.shortest) for part in node.parts])
        case Either() if node.holds & LARGE_COUNT:
            return either([_within(option, length) for option in node.options])
        case Loop() if node.holds & LARGE_COUNT:
            idle = node.max is None or (node.max + 1) * node.body.shortest > length
            return loop(_within(node.body, length), node.min, None if idle else node.max)
    return node
