"""Expressions: the tree that patterns and EBNF rules are parsed to, over code points.

Build them with the functions at the end, which keep `NEVER` and `NO_TEXT` from being a part
of anything. Each node carries the measures by which `fusion` decides what becomes one automaton.
"""

from collections.abc import Iterable
from math import inf
from typing import Final

from agentgrammar.grammar.automaton import Automaton
from agentgrammar.grammar.checks import MAX_COUNT
from agentgrammar.grammar.nodes import Grammar
from agentgrammar.grammar.regular.charsets import ANY, Charset, charset

# What an expression holds, as bits.
ASSERTS: Final = 1
EMBEDS: Final = 2
LARGE_COUNT: Final = 4

# Past either of these, a count is better kept as a number than written out as states.
_SMALL_COUNT: Final = 16
_SMALL_SIZE: Final = 128
# Measures saturate, or nested counts would make numbers of thousands of digits.
_VAST: Final = 2**62


class Expression:
    __slots__ = ("depth", "holds", "longest", "shortest", "size")

    depth: int
    holds: int
    size: int
    """How many positions it has with its counts written out."""
    shortest: int
    longest: float
    """No match has fewer code points than `shortest`, or more than `longest`."""

    def _measure(
        self, shortest: int, longest: float, size: int, holds: int = 0, depth: int = 0
    ) -> None:
        self.shortest = shortest
        self.longest = longest
        self.size = size
        self.holds = holds
        self.depth = depth


class Word(Expression):
    """Exactly this text."""

    __slots__ = ("text",)

    def __init__(self, text: str) -> None:
        self.text: Final = text
        self._measure(len(text), len(text), len(text))


class AnyOf(Expression):
    """One code point of a set."""

    __slots__ = ("members",)

    def __init__(self, members: Charset) -> None:
        self.members: Final = members
        self._measure(1, 1, 1)


class Concat(Expression):
    __slots__ = ("parts",)

    def __init__(self, parts: list[Expression]) -> None:
        self.parts: Final = parts
        shortest = size = holds = depth = 0
        longest: float = 0
        for part in parts:
            shortest += part.shortest
            longest += part.longest
            size += part.size
            holds |= part.holds
            if part.depth > depth:
                depth = part.depth
        self._measure(shortest, longest, size, holds, depth + 1)


class Either(Expression):
    __slots__ = ("options",)

    def __init__(self, options: list[Expression]) -> None:
        self.options: Final = options
        holds = 0
        for option in options:
            holds |= option.holds
        self._measure(
            min(option.shortest for option in options),
            max(option.longest for option in options),
            sum(option.size for option in options),
            holds,
            max(option.depth for option in options) + 1,
        )


class Loop(Expression):
    """`body`, `min` to `max` times."""

    __slots__ = ("body", "copies", "is_large", "max", "min")

    def __init__(self, body: Expression, low: int, high: int | None) -> None:
        self.body: Final = body
        self.min: Final = low
        self.max: Final = high
        self.copies: Final = (low or 1) if high is None else high
        size = min(body.size * self.copies, _VAST)
        self.is_large: Final = self.copies > (_SMALL_COUNT if size <= _SMALL_SIZE else 1)
        longest = body.longest and body.longest * (inf if high is None else high)
        self._measure(
            min(body.shortest * low, _VAST),
            longest if longest < _VAST else inf,
            size,
            body.holds | LARGE_COUNT if self.is_large else body.holds,
            body.depth + 1,
        )


class Tallied(Expression):
    """A match of `body` that isn't empty, and that adds one to the weight as it starts."""

    __slots__ = ("body",)

    def __init__(self, body: Expression) -> None:
        self.body: Final = body
        self._measure(body.shortest or 1, body.longest, body.size + 1, body.holds, body.depth + 1)


class Assertion(Expression):
    """No text, at a point where `context` matches *all* the text before it, or all that after it.

    Anchors, word boundaries and lookaround are all this: `$` says that what follows is empty.
    """

    __slots__ = ("behind", "context", "negated")

    def __init__(self, context: Expression, *, behind: bool, negated: bool = False) -> None:
        self.context: Final = context
        self.behind: Final = behind
        self.negated: Final = negated
        self._measure(0, 0, context.size + 1, context.holds | ASSERTS, context.depth + 1)


class Machine(Expression):
    """What a ready-made automaton accepts."""

    __slots__ = ("automaton",)

    def __init__(self, automaton: Automaton) -> None:
        self.automaton: Final = automaton
        size = sum(len({edge[2] for edge in edges}) for edges in automaton.edges)
        self._measure(0 if automaton.accepting[0] else 1, inf, size)


class Embedded(Expression):
    """A grammar that no automaton can stand for, such as a recursive rule or a token."""

    __slots__ = ("grammar",)

    def __init__(self, grammar: Grammar) -> None:
        self.grammar: Final = grammar
        self._measure(0, inf, 1, EMBEDS)


NO_TEXT: Final = Word("")
NEVER: Final = AnyOf(())
ANY_CHAR: Final = AnyOf(ANY)
ANYTHING: Final = Loop(ANY_CHAR, 0, None)
START: Final = Assertion(NO_TEXT, behind=True)
END: Final = Assertion(NO_TEXT, behind=False)


def word(text: str) -> Expression:
    return Word(text) if text else NO_TEXT


def any_of(members: Charset) -> Expression:
    return AnyOf(members) if members else NEVER


def concat(parts: Iterable[Expression]) -> Expression:
    kept: list[Expression] = []
    for part in parts:
        if isinstance(part, Concat):
            kept += part.parts
        elif part is NEVER:
            return NEVER
        elif part is not NO_TEXT:
            kept.append(part)
    if len(kept) > 1:
        return Concat(kept)
    return kept[0] if kept else NO_TEXT


def either(options: Iterable[Expression]) -> Expression:
    kept = [option for option in options if option is not NEVER]
    if len(kept) < 2:
        return kept[0] if kept else NEVER
    if all(option.shortest == option.longest == 1 for option in kept):
        sets = [members_of(option) for option in kept]
        # Few ranges only: copying a Unicode property for each mention of it is quadratic.
        if all(0 < len(members) <= _SMALL_COUNT for members in sets):
            return AnyOf(charset(span for members in sets for span in members))
    return Either(kept)


def loop(body: Expression, low: int, high: int | None) -> Expression:
    if body is NEVER:
        return NEVER if low else NO_TEXT
    if high == 0 or body is NO_TEXT:
        return NO_TEXT
    if low == high == 1:
        return body
    if not body.shortest and not body.holds & (ASSERTS | EMBEDS):
        low = 0  # empty matches can make up any shortfall
    if isinstance(body, Loop) and _counts_are_contiguous(body, low, high):
        total = None if high is None or body.max is None else high * body.max
        if max(low * body.min, total or 0) <= MAX_COUNT:
            return Loop(body.body, low * body.min, total)
    return Loop(body, low, high)


def members_of(expression: Expression) -> Charset:
    """The set, if the expression is one character of a set; otherwise an empty one."""
    if isinstance(expression, AnyOf):
        return expression.members
    if isinstance(expression, Word) and len(expression.text) == 1:
        return ((ord(expression.text), ord(expression.text)),)
    return ()


def _counts_are_contiguous(inner: Loop, low: int, high: int | None) -> bool:
    """Whether `inner{low,high}` leaves no gap in the counts of its body, as `(x{3}){1,2}` does."""
    if low == high:
        return True
    if inner.max is None:
        return low > 0 or inner.min <= 1
    return (low + 1) * inner.min <= low * inner.max + 1
