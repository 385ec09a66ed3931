"""Regular leaves as rules: the automaton, its bounds, and the JSON spellings of its characters."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, lru_cache
from typing import Final

from agentgrammar.grammar.automaton import Automaton
from agentgrammar.grammar.export.expressions import (
    EMPTY,
    IMPOSSIBLE,
    Expression,
    Literal,
    char_class,
    concat,
    count,
    either,
)
from agentgrammar.grammar.export.ruleset import Ruleset
from agentgrammar.grammar.nodes import Chars, Encoding, Except, Unenforced
from agentgrammar.grammar.regular import complement, from_strings, intersect
from agentgrammar.grammar.regular.charsets import Charset, Range, charset

MAX_COUNTED_STATES: Final = 4096
"""How many states a pattern may have once its count, such as its length, is unrolled into them."""

_UNESCAPED: Final = ((0x20, 0x21), (0x23, 0x5B), (0x5D, 0x10FFFF))
_LETTERS: Final = dict(zip('"\\\b\f\n\r\t', '"\\bfnrt', strict=True))
_WITHOUT_LETTER: Final = ((0, 7), (0xB, 0xB), (0xE, 0x1F))

_Move = tuple[Charset, int, int]
"""Characters, the state that they lead to, and their weight."""


def chars_expression(rules: Ruleset, node: Chars, place: str) -> Expression:
    moves, accepting = _moves(node.automaton), node.automaton.accepting
    ends = [state for state, accepts in enumerate(accepting) if accepts]

    @cache
    def spelled(members: Charset) -> Expression:
        plain, escapes = _spellings(members, node.encoding)
        return either([plain, rules.add(escapes, "escape")])

    if node.min or node.max is not None:
        if chain := _chain(moves, accepting):
            *start, loop = map(spelled, chain)
            most = None if node.max is None else node.max - len(start)
            return concat(*start, count(loop, max(node.min - len(start), 0), most))
        if unrolled := _unrolled(moves, accepting, node.min, node.max):
            moves, ends = unrolled
        else:
            bounds = f"{node.min} or more" if node.max is None else f"{node.min} to {node.max}"
            reason = (
                f"a pattern's count of {bounds} needs more than "
                f"MAX_COUNTED_STATES ({MAX_COUNTED_STATES}) states"
            )
            rules.unenforced.append(Unenforced(place, reason))
    arcs = (
        (state, spelled(members), target)
        for state, row in enumerate(moves)
        for members, target, _ in row
    )
    return rules.paths(arcs, ends)


def without_banned(node: Except) -> Chars:
    """The same texts as one leaf. Where a text has several spellings, it loses them all."""
    body, banned = node.body, list(node.banned.strings)
    if body.encoding != "text":
        banned = list(_unescaped(banned, canonical=body.encoding == "canonical-json"))
    automaton = intersect(body.automaton, complement(from_strings(banned)))
    assert automaton is not None  # the body has endless texts
    return Chars(automaton, body.encoding)


def _unescaped(spellings: Iterable[str], *, canonical: bool) -> Iterator[str]:
    for spelling in spellings:
        with suppress(ValueError):  # what isn't JSON can't be written anyway
            text = json.loads(f'"{spelling}"')
            if not canonical or json.dumps(text, ensure_ascii=False)[1:-1] == spelling:
                yield text


def _moves(automaton: Automaton) -> list[list[_Move]]:
    rows = []
    for edges in automaton.edges:
        ranges = defaultdict(list)
        for first, last, target, weight in edges:
            ranges[target, weight].append((first, last))
        rows.append([(charset(spans), *move) for move, spans in ranges.items()])
    return rows


def _chain(moves: list[list[_Move]], accepting: tuple[bool, ...]) -> list[Charset] | None:
    """The classes of a pattern like `[a-z][a-z0-9]*`, whose length is the count of its last."""
    last = len(moves) - 1
    for state, row in enumerate(moves):
        if [move[1:] for move in row] != [(min(state + 1, last), 1)]:
            return None
    return None if any(accepting[:last]) else [row[0][0] for row in moves]


def _unrolled(
    moves: list[list[_Move]], accepting: tuple[bool, ...], least: int, most: int | None
) -> tuple[list[list[_Move]], list[int]] | None:
    """The moves and ends of an automaton whose states also hold the weight, if they are few."""
    to_finish = _least_weights(moves, accepting)
    places, numbers = [(0, 0)], {(0, 0): 0}
    rows: list[list[_Move]] = []
    for state, total in places:
        if len(places) > MAX_COUNTED_STATES:
            return None
        rows.append([])
        for members, target, weight in moves[state]:
            if most is None or total + weight + to_finish[target] <= most:
                place = (target, min(total + weight, least if most is None else most))
                if place not in numbers:
                    numbers[place] = len(places)
                    places.append(place)
                rows[-1].append((members, numbers[place], weight))
    return rows, [numbers[at] for at in places if accepting[at[0]] and at[1] >= least]


def _least_weights(moves: list[list[_Move]], accepting: tuple[bool, ...]) -> dict[int, int]:
    sources = defaultdict(list)
    for state, row in enumerate(moves):
        for _, target, weight in row:
            sources[target].append((state, weight))
    least = {state: 0 for state, accepts in enumerate(accepting) if accepts}
    changed = list(least)
    for target in changed:
        for state, weight in sources[target]:
            if state not in least or least[target] + weight < least[state]:
                least[state] = least[target] + weight
                changed.append(state)
    return least


@lru_cache(maxsize=1024)
def _spellings(members: Charset, encoding: Encoding) -> tuple[Expression, Expression]:
    """The characters that are written as they are, and the escapes."""
    if encoding == "text":
        return char_class(members), IMPOSSIBLE
    letters = _LETTERS if encoding == "canonical-json" else {**_LETTERS, "/": "/"}
    short = [ord(letters[char]) for char in letters if _within(members, (ord(char), ord(char)))]
    if encoding == "canonical-json":
        units = [_hex(_within(members, *_WITHOUT_LETTER), 4, "a")]
    else:
        units = [_hex(_within(members, (0, 0xFFFF)), 4, "aA"), *_surrogate_pairs(members)]
    after = [char_class(charset((code, code) for code in short))]
    after.append(concat(Literal("u"), either(units)))
    return char_class(_within(members, *_UNESCAPED)), concat(Literal("\\"), either(after))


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
