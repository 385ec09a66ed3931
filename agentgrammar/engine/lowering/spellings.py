"""The bytes that spell a set of code points, in UTF-8 or inside a JSON string, as a tree.

A tree is a tuple of branches `(first byte, last byte, what follows)`. What follows is another tree
or, once the character is complete, the number that its range of code points was given.
"""

from collections.abc import Callable, Iterable
from typing import Final

from agentgrammar.engine.lowering.memo import lowering_memo
from agentgrammar.grammar.json_escapes import HEX_ONLY, UNESCAPED, short_escapes
from agentgrammar.grammar.nodes import Encoding

Tree = tuple[tuple[int, int, "int | Tree"], ...]
Ranges = tuple[tuple[int, int, int | Tree], ...]
"""The same shape as a tree, over code points or a part of their bits."""

_TREE_BYTES: Final = 4000
_RANGE_BYTES: Final = 1500  # what a range adds to a tree, from 300 in UTF-8 to 5,000 in JSON
# For each length: the code points, and the bits that mark the first byte.
_UTF8_FORMS: Final = (
    (0, 0x7F, 0),
    (0x80, 0x7FF, 0xC0),
    (0x800, 0xFFFF, 0xE0),
    (0x10000, 0x10FFFF, 0xF0),
)


@lowering_memo.sized(lambda tree, ranges, encoding: _TREE_BYTES + _RANGE_BYTES * len(ranges))
def spell(ranges: Ranges, encoding: Encoding) -> Tree:
    if encoding == "text":
        return _utf8(ranges)
    tree = _utf8(_clip(ranges, *UNESCAPED))
    escapes = _escapes(ranges, encoding)
    return (*tree, _byte("\\", escapes)) if escapes else tree


def _utf8(ranges: Ranges) -> Tree:
    branches: list[tuple[int, int, int | Tree]] = []
    for continuations, (first, last, lead) in enumerate(_UTF8_FORMS):
        for low, high, rest in _leading_digits(_clip(ranges, (first, last)), 64**continuations):
            following = _digits(rest, continuations, 64, _continuation_bytes)
            branches.append((lead + low, lead + high, following))
    return tuple(branches)


def _escapes(ranges: Ranges, encoding: Encoding) -> Tree:
    """What may follow a backslash."""
    canonical = encoding == "canonical-json"
    branches = [
        (letter, letter, end)
        for code, letter in short_escapes(encoding).items()
        for _, _, end in _clip(ranges, (code, code))
    ]
    if canonical:
        units = _clip(ranges, *HEX_ONLY)
    else:
        units = _clip(ranges, (0, 0xD7FF)) + _surrogates(ranges) + _clip(ranges, (0xE000, 0xFFFF))
    if units:
        branches.append(_byte("u", _digits(units, 4, 16, _lower_hex if canonical else _any_hex)))
    return tuple(branches)


def _surrogates(ranges: Ranges) -> Ranges:
    """The high halves of the pairs, each followed by the escape of its low halves."""
    halves = []
    astral = _shift(_clip(ranges, (0x10000, 0x10FFFF)), -0x10000)
    for low, high, rest in _leading_digits(astral, 1024):
        second = _digits(_shift(rest, 0xDC00), 4, 16, _any_hex)
        halves.append((0xD800 + low, 0xD800 + high, (_byte("\\", (_byte("u", second),)),)))
    return tuple(halves)


def _digits(
    ranges: Ranges, count: int, base: int, bytes_of: Callable[[int, int], list[tuple[int, int]]]
) -> int | Tree:
    """The numbers in `ranges`, written with `count` digits."""
    if count == 0:
        return ranges[0][2]
    branches = []
    for low, high, rest in _leading_digits(ranges, base ** (count - 1)):
        following = _digits(rest, count - 1, base, bytes_of)
        branches += [(first, last, following) for first, last in bytes_of(low, high)]
    return tuple(branches)


def _leading_digits(ranges: Ranges, unit: int) -> list[tuple[int, int, Ranges]]:
    """Divide by `unit`: runs of quotients, each with the remainders that they all have."""
    runs: list[tuple[int, int, list[tuple[int, int, int | Tree]]]] = []
    for first, last, end in ranges:
        while first <= last:
            digit, low = divmod(first, unit)
            whole = 0 if low else (last + 1 - first) // unit
            if whole:
                runs.append((digit, digit + whole - 1, [(0, unit - 1, end)]))
                first += whole * unit
                continue
            high = min(last - digit * unit, unit - 1)
            if not runs or runs[-1][0] != digit:
                runs.append((digit, digit, []))
            runs[-1][2].append((low, high, end))
            first += high + 1 - low
    return [(low, high, tuple(rest)) for low, high, rest in runs]


def _continuation_bytes(low: int, high: int) -> list[tuple[int, int]]:
    return [(0x80 + low, 0x80 + high)]


def _lower_hex(low: int, high: int) -> list[tuple[int, int]]:
    return _hex(low, high, "a")


def _any_hex(low: int, high: int) -> list[tuple[int, int]]:
    return _hex(low, high, "aA")


def _hex(low: int, high: int, tens: Iterable[str]) -> list[tuple[int, int]]:
    spans = [(ord("0") + low, ord("0") + min(high, 9))] if low <= 9 else []
    if high >= 10:
        spans += [(ord(ten) + max(low - 10, 0), ord(ten) + high - 10) for ten in tens]
    return spans


def _byte(char: str, following: int | Tree) -> tuple[int, int, int | Tree]:
    return ord(char), ord(char), following


def _clip(ranges: Ranges, *windows: tuple[int, int]) -> Ranges:
    return tuple(
        (max(first, low), min(last, high), end)
        for low, high in windows
        for first, last, end in ranges
        if first <= high and low <= last
    )


def _shift(ranges: Ranges, by: int) -> Ranges:
    return tuple((first + by, last + by, end) for first, last, end in ranges)
