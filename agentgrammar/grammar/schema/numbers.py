"""Build: the grammar of a number, as a leaf over its characters.

A reader will parse the text into a double, so a spelling is allowed only if that double is valid
too: under `exclusiveMaximum: 2` the text can't creep up to a `1.999...` that rounds to 2.
"""

import math
import sys
from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import Final

from agentgrammar.grammar.automaton import Automaton
from agentgrammar.grammar.nodes import Grammar
from agentgrammar.grammar.regular import chars, complement, intersect, pattern_automaton, union
from agentgrammar.grammar.regular.memo import memoised
from agentgrammar.grammar.schema.cases import Bound, Gap, Number, NumberCase
from agentgrammar.grammar.schema.layout import either, texts
from agentgrammar.grammar.schema.limits import MAX_REMAINDERS, MAX_UNIQUE_ITEMS, Fuel
from agentgrammar.grammar.schema.numerals import (
    PLAIN_PLACES,
    Notation,
    as_decimal,
    numerals_between,
    numerals_on,
    remainders,
)
from agentgrammar.grammar.schema.scalars import admits_number

_ANY_NUMBER: Final = r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]+)?"
_SHORT: Final = 16  # 15 digits, all of which a double keeps, and a point
_WHOLE_DOUBLES: Final = 2**53


def number_grammar(case: NumberCase, fuel: Fuel, relax: Callable[[Gap], None]) -> Grammar:
    steps = (case.step, *case.off_steps)
    unwieldy = [step for step in steps if step and remainders(step.size) > MAX_REMAINDERS]
    if case.values is not None or unwieldy:
        if (values := listed_numbers(case)) is not None:
            fuel.spend(4 * len(values))
            return texts(text for value in values for text in _spellings(value, case.is_integer))
        reason = f"it has more remainders than MAX_REMAINDERS ({MAX_REMAINDERS})"
        for step in unwieldy:
            assert step.place is not None
            relax(Gap(step.place, reason))
    size = case.step.size if case.step and case.step not in unwieldy else None
    off_sizes = tuple(step.size for step in case.off_steps if step not in unwieldy)
    with fuel.metered():
        return _leaf(
            case.low,
            case.high,
            size or (1 if case.is_integer else None),
            off_sizes,
            case.is_integer,
        )


def listed_numbers(case: NumberCase) -> list[Number] | None:
    """All the numbers of `case`, if they are few."""
    if case.values is not None:
        return sorted(case.values)
    if case.low is None or case.high is None:
        return None
    if case.low == case.high:
        candidates = [case.low.value]
    elif case.step:
        size = Fraction(case.step.size)
        first, last = math.ceil(case.low.value / size), math.floor(case.high.value / size)
        if last - first >= MAX_UNIQUE_ITEMS:
            return None
        candidates = [size * multiple for multiple in range(first, last + 1)]
    else:
        return None
    return [value for value in candidates if admits_number(case, value)]


def _spellings(value: Number, is_integer: bool) -> Iterator[str]:
    if value.denominator == 1:
        yield str(value.numerator)
    if not is_integer:
        if value.denominator != 1:
            yield format(as_decimal(value), "f")
        if _is_within(value, sys.float_info.max) and Fraction(repr(float(value))) == value:
            yield repr(float(value))


@memoised
def _leaf(
    low: Bound | None,
    high: Bound | None,
    step: Number | None,
    off_steps: tuple[Number, ...],
    is_integer: bool,
) -> Grammar:
    if not (low or high or step or off_steps):
        return chars(pattern_automaton(_ANY_NUMBER, search=False))

    def stepped(numerals: Automaton | None) -> Automaton | None:
        if step and not (is_integer and step == 1):
            numerals = intersect(numerals, numerals_on(step))
        for size in off_steps:
            numerals = intersect(numerals, complement(numerals_on(size)))
        return numerals

    def wholes() -> Automaton | None:
        return stepped(numerals_between(_whole_bound(low, 1), _whole_bound(high, -1), "integer"))

    if is_integer:
        return chars(wholes())
    if step:
        low, high = _on_step(low, step, 1), _on_step(high, step, -1)
    notation: Notation = "decimal" if step or off_steps else "scientific"
    doubles = stepped(numerals_between(_double_bound(low, 1), _double_bound(high, -1), notation))
    # Whole numbers are parsed exactly. Rounding could move any other on or off a step.
    if off_steps or (step and step.denominator == 1):
        return either([chars(wholes()), chars(doubles, max=_SHORT)])
    sizes = [max(bound.value, -bound.value) for bound in (low, high) if bound]
    if any(_WHOLE_DOUBLES < size < 10**PLAIN_PLACES for size in sizes):  # such as 2**63 - 1
        doubles = union(wholes(), doubles)
    return chars(doubles)


def _is_within(value: Number, limit: float) -> bool:
    return -limit < value < limit


def _on_step(bound: Bound | None, step: Number, inward: int) -> Bound | None:
    """The nearest multiple within `bound`. `inward` is 1 for a lower bound and -1 for an upper."""
    if bound is None:
        return None
    steps = Fraction(bound.value * inward) / step
    return Bound(inward * step * (math.floor(steps) + 1 if bound.exclusive else math.ceil(steps)))


def _whole_bound(bound: Bound | None, inward: int) -> Number | None:
    nearest = _on_step(bound, 1, inward)
    return None if nearest is None else nearest.value


def _double_bound(bound: Bound | None, inward: int) -> Number | None:
    """The nearest double within `bound`, as its shortest decimal. Rounding never crosses that."""
    if bound is None:
        return None
    if not _is_within(bound.value, sys.float_info.max):
        return _whole_bound(bound, inward)
    double = float(bound.value)
    overshoot = (bound.value - Fraction(repr(double))) * inward
    if overshoot > 0 or (overshoot == 0 and bound.exclusive):
        double = math.nextafter(double, inward * sys.float_info.max)
    return Fraction(repr(double))
