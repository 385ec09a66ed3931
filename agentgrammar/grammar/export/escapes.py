"""The ways to write a set of characters: as they are, and inside a JSON string as escapes."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from agentgrammar.grammar.export.expressions import (
    EMPTY,
    IMPOSSIBLE,
    Expression,
    Literal,
    char_class,
    concat,
    either,
)
from agentgrammar.grammar.json_escapes import HEX_ONLY, UNESCAPED, short_escapes
from agentgrammar.grammar.nodes import Encoding
from agentgrammar.grammar.regular.charsets import Charset, Range, charset
from agentgrammar.grammar.regular.memo import memoised


@memoised
def spellings(members: Charset, encoding: Encoding) -> tuple[Expression, Expression]:
    """The characters that are written as they are, and the escapes."""
    if encoding == "text":
        return char_class(members), IMPOSSIBLE
    letters = short_escapes(encoding)
    short = [letter for code, letter in letters.items() if _within(members, (code, code))]
    if encoding == "canonical-json":
        units = [_hex(_within(members, *HEX_ONLY), 4, "a")]
    else:
        units = [_hex(_within(members, (0, 0xFFFF)), 4, "aA"), *_surrogate_pairs(members)]
    after = [char_class(charset((code, code) for code in short))]
    after.append(concat(Literal("u"), either(units)))
    return char_class(_within(members, *UNESCAPED)), concat(Literal("\\"), either(after))


def _surrogate_pairs(members: Charset) -> Iterator[Expression]:
    astral = _shifted(_within(members, (0x10000, 0x10FFFF)), -0x10000)
    for lows, highs in _divided(astral, 1024).items():
        high, low = _hex(_shifted(highs, 0xD800), 4, "aA"), _hex(_shifted(lows, 0xDC00), 4, "aA")
        yield concat(high, Literal("\\u"), low)


def _hex(numbers: Iterable[Range], digits: int, tens: str) -> Expression:
    """The numbers in hexadecimal. `tens` has each way to write the digit ten."""
    if not digits:
        return EMPTY
    options = []
    for rests, leading in _divided(numbers, 16 ** (digits - 1)).items():
        codes = [
            code
            for digit, _ in leading
            for code in ([ord("0") + digit] if digit < 10 else [ord(t) + digit - 10 for t in tens])
        ]
        first = char_class(charset((code, code) for code in codes))
        options.append(concat(first, _hex(rests, digits - 1, tens)))
    return either(options)


def _divided(numbers: Iterable[Range], unit: int) -> dict[tuple[Range, ...], list[Range]]:
    """For each set of remainders, the quotients that have just those, each as a range of one."""
    remainders = defaultdict(list)
    for first, last in numbers:
        for quotient in range(first // unit, last // unit + 1):
            base = quotient * unit
            remainders[quotient].append((max(first - base, 0), min(last - base, unit - 1)))
    quotients = defaultdict(list)
    for quotient, ranges in remainders.items():
        quotients[charset(ranges)].append((quotient, quotient))
    return quotients


def _within(members: Charset, *windows: Range) -> Charset:
    return tuple(
        (max(first, low), min(last, high))
        for low, high in windows
        for first, last in members
        if first <= high and low <= last
    )


def _shifted(ranges: Iterable[Range], by: int) -> list[Range]:
    return [(first + by, last + by) for first, last in ranges]
