"""Automata for the spellings of the numbers in a range, and of the multiples of a step.

A range is decided digit by digit. A magnitude is `0.d1d2... * 10**exponent` with `d1` not zero, so
two compare by exponent and then as strings of digits. An automaton keeps the exponent, clamped to
those of its bounds, and how far the digits so far agree with each bound's.
"""

from collections.abc import Iterator
from decimal import Context, Decimal
from fractions import Fraction
from itertools import groupby
from operator import itemgetter
from typing import Final, Literal, NamedTuple

from agentgrammar.grammar.automaton import Automaton
from agentgrammar.grammar.regular import accepts, determinize
from agentgrammar.grammar.regular.memo import memoised
from agentgrammar.grammar.schema.cases import Number

Notation = Literal["integer", "decimal", "scientific"]
"""Each includes the one before. `scientific` has one digit, not zero, before the point."""

PLAIN_PLACES: Final = 24
"""Against a bound as far out as 1e308, a number that is further from the point needs its `e`."""

_BELOW: Final = -1
_ABOVE: Final = -2
_EXACT: Final = Context(prec=2000)


class _Magnitude(NamedTuple):
    digits: tuple[int, ...]
    exponent: int

    def after(self, agreed: int, digit: int) -> int:
        """`agreed` counts the digits that matched ours, until one is `_BELOW` or `_ABOVE`."""
        if agreed < 0:
            return agreed
        ours = self.digits[agreed] if agreed < len(self.digits) else 0
        if digit == ours:
            return min(agreed + 1, len(self.digits))
        return _BELOW if digit < ours else _ABOVE

    def settled(self, agreed: int) -> int:
        """The verdict once no digit follows."""
        return _BELOW if 0 <= agreed < len(self.digits) else agreed

    def compare(self, exponent: int, agreed: int) -> int:
        """The sign of a number's magnitude less ours."""
        by_digits = {_BELOW: -1, _ABOVE: 1}.get(self.settled(agreed), 0)
        return (exponent > self.exponent) - (exponent < self.exponent) or by_digits


class _Side(NamedTuple):
    """The magnitudes, apart from zero, that are allowed with one sign. `None` is no bound."""

    low: _Magnitude | None
    high: _Magnitude | None


class _Reading(NamedTuple):
    """A state before any `e`."""

    phase: str
    negative: bool = False
    exponent: int = 0
    low: int = 0
    high: int = 0
    is_short: bool = False
    """There is one digit before the point, so an `e` may follow."""


class _Powers(NamedTuple):
    """The state right after `e`: the powers of ten that keep the number in range."""

    least: int | None
    most: int | None


class _Power(NamedTuple):
    """A state in the digits of the power, which are a whole number in a range of their own."""

    digits: Automaton
    state: int
    is_empty: bool = False


_State = _Reading | _Powers | _Power


@memoised
def numerals_between(
    low: Number | None, high: Number | None, notation: Notation
) -> Automaton | None:
    """The numbers from `low` to `high`, both included. A bound is a finite decimal, or `None`."""
    if low is not None and high is not None and low > high:
        return None
    reader = _RangeReader(low, high, notation)
    start: _State = _Reading("start")
    return determinize(start, reader.step, reader.accepts)


class _RangeReader:
    def __init__(self, low: Number | None, high: Number | None, notation: Notation) -> None:
        self._notation = notation
        self._has_zero = (low is None or low <= 0) and (high is None or high >= 0)
        self._sides: dict[bool, _Side] = {}
        if high is None or high > 0:
            self._sides[False] = _Side(_magnitude(max(low or 0, 0)), _magnitude(high or 0))
        if low is None or low < 0:
            self._sides[True] = _Side(_magnitude(min(high or 0, 0)), _magnitude(low or 0))
        exponents = [bound.exponent for side in self._sides.values() for bound in side if bound]
        self._least = min([0, *exponents]) - 1
        self._most = max([0, *exponents]) + 1

    def step(self, state: _State) -> Iterator[tuple[int, int, _State]]:
        moves = self._moves(state) if isinstance(state, _Reading) else _power_moves(state)
        for target, run in groupby(moves, key=itemgetter(1)):
            points = [ord(char) for char, _ in run]
            if points[-1] - points[0] == len(points) - 1:
                yield points[0], points[-1], target
            else:
                yield from ((point, point, target) for point in points)

    def accepts(self, state: _State) -> bool:
        match state:
            case _Reading(phase="zero" | "zeros"):
                return self._has_zero
            case _Reading(phase="whole" | "fraction"):
                low, high = self._sides[state.negative]
                return (low is None or low.compare(state.exponent, state.low) >= 0) and (
                    high is None or high.compare(state.exponent, state.high) <= 0
                )
            case _Power(is_empty=False):
                return state.digits.accepting[state.state] or (
                    state.state == 0 and accepts(state.digits, "0")
                )
        return False

    def _moves(self, state: _Reading) -> Iterator[tuple[str, _State]]:
        phase, negative, exponent = state[:3]
        is_scientific = self._notation == "scientific"
        if is_scientific and abs(exponent) > PLAIN_PLACES:
            return
        if phase == "start" and True in self._sides:
            yield "-", _Reading("sign", negative=True)
        if phase in ("start", "sign"):
            yield "0", _Reading("zero", negative)
            yield from self._digits(state, 1, "whole", 1, is_scientific)
        elif phase == "whole":
            yield from self._digits(state, 0, "whole", min(exponent + 1, self._most), False)
        elif phase in ("point", "fraction"):
            yield from self._digits(state, 0, "fraction", exponent, state.is_short)
        elif phase in ("zero point", "zeros"):
            yield "0", _Reading("zeros", negative, max(exponent - 1, self._least))
            yield from self._digits(state, 1, "fraction", exponent, False)

        if phase in ("zero", "whole") and self._notation != "integer":
            yield ".", state._replace(phase="zero point" if phase == "zero" else "point")
        if phase in ("whole", "fraction") and state.is_short:
            low, high = self._sides[negative]
            least = low.exponent - 1 + (low.settled(state.low) == _BELOW) if low else None
            most = high.exponent - 1 - (state.high == _ABOVE) if high else None
            yield from ((letter, _Powers(least, most)) for letter in "Ee")

    def _digits(
        self, state: _Reading, first: int, phase: str, exponent: int, is_short: bool
    ) -> Iterator[tuple[str, _State]]:
        """The moves on a significant digit, from `first` to 9."""
        if state.negative not in self._sides:
            return
        low, high = self._sides[state.negative]
        if not is_short:
            # The exponent can only grow, and the digits matter only against a bound that shares it.
            is_final = phase == "fraction"
            if (high and exponent > high.exponent) or (
                low and is_final and exponent < low.exponent
            ):
                return
            if low and (exponent > low.exponent):
                low = None
            if high and is_final and exponent < high.exponent:
                high = None
        for digit in range(first, 10):
            to_low = low.after(state.low, digit) if low else 0
            to_high = high.after(state.high, digit) if high else 0
            yield str(digit), _Reading(phase, state.negative, exponent, to_low, to_high, is_short)


def _power_moves(state: _Powers | _Power) -> Iterator[tuple[str, _State]]:
    if isinstance(state, _Powers):
        least, most = state
        down = numerals_between(max(-(most or 0), 0), None if least is None else -least, "integer")
        if down:
            yield "-", _Power(down, 0, is_empty=True)
        if up := numerals_between(max(least or 0, 0), most, "integer"):
            yield "+", _Power(up, 0, is_empty=True)
            yield from _power_moves(_Power(up, 0))
        return
    for first, last, target, _ in state.digits.edges[state.state]:
        for char in map(chr, range(first, last + 1)):
            if char != "0" or state.state:
                yield char, _Power(state.digits, target)
    if state.state == 0:
        yield "0", _Power(state.digits, 0)  # a power may have leading zeros


def _magnitude(value: Number) -> _Magnitude | None:
    if not value:
        return None
    _, digits, exponent = as_decimal(value).as_tuple()
    return _Magnitude(digits, len(digits) + int(exponent))


def as_decimal(value: Number) -> Decimal:
    """Exactly `value`, with no zeros at the end of its digits."""
    return _EXACT.normalize(_EXACT.divide(value.numerator, value.denominator))


def remainders(step: Number) -> int:
    """How many remainders it takes to tell the multiples of `step`."""
    return int(step / Fraction(10) ** int(as_decimal(step).as_tuple().exponent))


@memoised
def numerals_on(step: Number) -> Automaton | None:
    """The multiples of `step`, among numerals that are known to be well formed decimals."""
    modulus = remainders(step)
    power = int(as_decimal(step).as_tuple().exponent)
    zeros_needed, places = max(power, 0), max(-power, 0)

    # A state is the remainder of the digits so far, the zeros at their end that are held back from
    # it, and the number of digits after the point, which is -1 before it.
    def moves(state: tuple[int, int, int]) -> Iterator[tuple[int, int, tuple[int, int, int]]]:
        remainder, zeros, place = state
        yield ord("-"), ord("-"), state
        if place < 0:
            yield ord("."), ord("."), (remainder, zeros, 0)
        if place == places:
            yield ord("0"), ord("0"), state
            return
        place += place >= 0
        for digit in range(10):
            if digit == 0 and zeros < zeros_needed:
                target = (remainder, zeros + 1, place)
            elif digit == 0:
                target = (remainder * 10 % modulus, zeros, place)
            else:
                target = ((remainder * 10 ** (zeros + 1) + digit) % modulus, 0, place)
            yield ord("0") + digit, ord("0") + digit, target

    def is_multiple(state: tuple[int, int, int]) -> bool:
        remainder, zeros, place = state
        scaled: int = remainder * 10 ** (places - max(place, 0))
        return zeros == zeros_needed and scaled % modulus == 0

    return determinize((0, zeros_needed, -1), moves, is_multiple)
