"""Intersection and negation of the cases that hold no other schema: words, numbers and strings.

A `meet` is `None` where it is plainly empty. Emptiness that takes an automaton to see is left for
the builder to find. The `violations` of a case are cases whose union is the rest of its type.
"""

from collections.abc import Iterator
from fractions import Fraction
from itertools import pairwise
from math import gcd, lcm
from typing import TypeVar

from agentgrammar.grammar.schema.cases import (
    ANY_WORD,
    Bound,
    MultipleOf,
    Number,
    NumberCase,
    StringCase,
    WordCase,
    tighter,
)

_T = TypeVar("_T")


def meet_words(a: WordCase, b: WordCase) -> WordCase | None:
    values = a.values & b.values
    return WordCase(values, a.gaps + b.gaps) if values else None


def word_violations(case: WordCase) -> Iterator[WordCase]:
    if others := ANY_WORD.values - case.values:
        yield WordCase(others)


def meet_numbers(a: NumberCase, b: NumberCase) -> NumberCase | None:
    low = max(filter(None, (a.low, b.low)), default=None)
    high = min(filter(None, (a.high, b.high)), key=upper_order, default=None)
    if low and high and (low.value, low.exclusive) >= upper_order(high):
        return None
    step = _common_step(a.step, b.step) if a.step and b.step else a.step or b.step
    off_steps = _joined(a.off_steps, b.off_steps)
    if step and any(step.size % off.size == 0 for off in off_steps):
        return None
    is_integer, gaps = a.is_integer or b.is_integer, a.gaps + b.gaps
    case = NumberCase(low, high, step, off_steps, is_integer, None, gaps)
    values = _common_values(a.values, b.values)
    if values is None:
        return case
    values = frozenset(value for value in values if admits_number(case, value))
    return NumberCase(is_integer=is_integer, values=values, gaps=gaps) if values else None


def admits_number(case: NumberCase, value: Number) -> bool:
    """Whether `value` is within the bounds and on the steps of `case`."""
    return (
        (case.low is None or (value, False) >= case.low)
        and (case.high is None or (value, True) <= upper_order(case.high))
        and (case.step is None or value % case.step.size == 0)
        and all(value % off.size for off in case.off_steps)
    )


def number_violations(case: NumberCase) -> Iterator[NumberCase]:
    if case.values is not None:
        fences = [None, *(Bound(value, exclusive=True) for value in sorted(case.values)), None]
        yield from (NumberCase(low, high) for low, high in pairwise(fences))
    if case.low:
        yield NumberCase(high=Bound(case.low.value, not case.low.exclusive))
    if case.high:
        yield NumberCase(low=Bound(case.high.value, not case.high.exclusive))
    if case.step:
        yield NumberCase(case.low, case.high, off_steps=(case.step,))
    for step in case.off_steps:
        yield NumberCase(case.low, case.high, step)


def meet_strings(a: StringCase, b: StringCase) -> StringCase | None:
    low, high = max(a.min, b.min), tighter(a.max, b.max)
    if high is not None and low > high:
        return None
    matched, unmatched = _joined(a.matched, b.matched), _joined(a.unmatched, b.unmatched)
    if unmatched:
        sources = {(pattern.source, pattern.is_format) for pattern in matched}
        if any((pattern.source, pattern.is_format) in sources for pattern in unmatched):
            return None
    values, banned, gaps = _common_values(a.values, b.values), a.banned | b.banned, a.gaps + b.gaps
    if values is None:
        return StringCase(low, high, matched, unmatched, None, banned, gaps)
    if banned:
        values -= banned
    if low or high is not None:
        values = frozenset(v for v in values if low <= len(v) and (high is None or len(v) <= high))
    return StringCase(0, None, matched, unmatched, values, gaps=gaps) if values else None


def string_violations(case: StringCase) -> Iterator[StringCase]:
    if case.min:
        yield StringCase(max=case.min - 1)
    if case.max is not None:
        yield StringCase(min=case.max + 1)
    if case.values is not None:
        yield StringCase(banned=case.values)
    if case.banned:
        yield StringCase(values=case.banned)
    for pattern in case.matched:
        yield StringCase(unmatched=(pattern,))
    for pattern in case.unmatched:
        yield StringCase(matched=(pattern,))


def upper_order(bound: Bound) -> tuple[Number, bool]:
    return bound.value, not bound.exclusive


def _common_step(a: MultipleOf, b: MultipleOf) -> MultipleOf:
    x, y = a.size, b.size
    size = Fraction(lcm(x.numerator, y.numerator), gcd(x.denominator, y.denominator))
    return MultipleOf(size, a.place or b.place)


def _common_values(a: frozenset[_T] | None, b: frozenset[_T] | None) -> frozenset[_T] | None:
    return a if b is None else b if a is None else a & b


def _joined(a: tuple[_T, ...], b: tuple[_T, ...]) -> tuple[_T, ...]:
    return tuple(dict.fromkeys(a + b)) if a and b else a or b
