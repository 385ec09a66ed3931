"""The parser of patterns: ECMAScript's syntax, and what Python's and Rust's add to it.

A pattern is read by code points, as under ECMAScript's `u` flag, but as forgivingly as without it:
a `{` that starts no count is a character, and any punctuation may be escaped. Whatever can't change
the set of matching texts, such as a group's name or a lazy quantifier, is read and left out.
"""

import re
from functools import cache
from itertools import product
from typing import Final

from agentgrammar.errors import LimitError
from agentgrammar.grammar.checks import MAX_COUNT
from agentgrammar.grammar.regular.charsets import Charset, negate
from agentgrammar.grammar.regular.classes import CharacterReader
from agentgrammar.grammar.regular.expressions import (
    ANY_CHAR,
    ANYTHING,
    END,
    NO_TEXT,
    START,
    AnyOf,
    Assertion,
    Expression,
    Word,
    any_of,
    concat,
    either,
    loop,
)
from agentgrammar.grammar.regular.flavours import Flavour, line_ends, rust_only_syntax
from agentgrammar.grammar.regular.fuel import MAX_UNICODE_RANGES, Fuel

MAX_PATTERN_LENGTH: Final = 250_000
MAX_GROUP_DEPTH: Final = 64
"""How deep parentheses may nest, in a pattern or in EBNF."""

# A run of characters that stand for themselves, but for the last if a quantifier may follow it.
_PLAIN: Final = re.compile(r"(?:[^\\^$.|?*+()\[{\ud800-\udfff]|\\[ -/:-@\[-`{-~])+(?![?*+{(])")
_ESCAPED: Final = re.compile(r"\\(.)")
_PART_COST: Final = 32
_QUANTIFIER: Final = re.compile(r"[?*+]|\{ *+(?:([0-9]++)|([0-9]*+) *+, *+([0-9]*+)) *+\}")
_GROUP_NAME: Final = re.compile(r"\?P?<[^\W\d][\w$]*>|\?<\$[\w$]*>")
_FLAGS: Final = re.compile(r"\?([a-zA-Z]*)(?:-([a-zA-Z]+))?([:)])")
_COMMENTS: Final = re.compile(r"(?:\(\?#[^)]*\))*")
_BLANKS: Final = re.compile(r"(?:\(\?#[^)]*\)|[ \t-\r]+|#[^\n]*)*")
SIMPLE_COUNTS: Final = {"?": (0, 1), "*": (0, None), "+": (1, None)}
_LOOKAROUND: Final = ("?=", "?!", "?<=", "?<!")
_ANCHORS: Final = {"A": START, "Z": END, "z": END}


def _look(body: Expression, *, behind: bool, negated: bool = False) -> Expression:
    context = concat([ANYTHING, body] if behind else [body, ANYTHING])
    return Assertion(context, behind=behind, negated=negated)


@cache
def _dot(flavour: Flavour) -> Expression:
    return AnyOf(negate(line_ends(flavour)))


@cache
def _line_edge(flavour: Flavour, *, behind: bool) -> Expression:
    return _look(_dot(flavour), behind=behind, negated=True)


@cache
def _word_boundary(word: Charset, *, wanted: bool) -> Expression:
    after_word, after_gap, before_word, before_gap = _beside(word)
    if wanted:
        return either([concat([after_word, before_gap]), concat([after_gap, before_word])])
    return either([concat([after_word, before_word]), concat([after_gap, before_gap])])


@cache
def _beside(word: Charset) -> list[Expression]:
    sides = product((True, False), (False, True))
    return [_look(AnyOf(word), behind=behind, negated=negated) for behind, negated in sides]


def parse(pattern: str, fuel: Fuel) -> Expression:
    if len(pattern) > MAX_PATTERN_LENGTH:
        raise LimitError(
            f"the pattern is longer than the limit MAX_PATTERN_LENGTH ({MAX_PATTERN_LENGTH})"
        )
    parser = _Parser(pattern, fuel)
    if parser.flavour != "ecmascript":
        fuel.ranges = MAX_UNICODE_RANGES
    return parser.whole()


class _Parser(CharacterReader):
    _depth = 0
    _in_lookbehind = False

    def whole(self) -> Expression:
        if self.flavour == "rust-regex" and (found := rust_only_syntax(self.pattern)):
            raise self.error(f"what {found[0]!r} means to Rust is not supported", found.start())
        expression = self._alternatives()
        if self.at < len(self.pattern):
            raise self.error("this ')' closes no group", self.at)
        return expression

    def _alternatives(self) -> Expression:
        options = []
        parts: list[Expression] = []
        self._skip_comments()
        while (char := self.peek()) and char != ")":
            self.fuel.spend(_PART_COST)
            if char == "|":
                self.at += 1
                options.append(concat(parts))
                parts = []
            elif char not in "[(^$." and not self.flags & {"i", "x"} and (run := self.take(_PLAIN)):
                parts.append(Word("".join(_ESCAPED.split(run[0]))))
            else:
                parts.append(self._quantified(self._atom(char)))
            self._skip_comments()
        return either([*options, concat(parts)]) if options else concat(parts)

    def _skip_comments(self) -> None:
        if "x" in self.flags:
            self.take(_BLANKS)
        elif self.pattern.startswith("(?#", self.at):
            self.take(_COMMENTS)

    def _atom(self, char: str) -> Expression:
        start = self.at
        if char in "?*+{" and self._count():
            raise self.error("this quantifier has nothing to repeat", start)
        self.at += 1
        if char == "[":
            return any_of(self.bracketed(start))
        if char == "(":
            return self._group(start)
        if char == ".":
            return ANY_CHAR if "s" in self.flags else _dot(self.flavour)
        if char == "^":
            return _line_edge(self.flavour, behind=True) if "m" in self.flags else START
        if char == "$":
            self._check_looks_ahead(start)
            return _line_edge(self.flavour, behind=False) if "m" in self.flags else END
        if char != "\\":
            return self._character(ord(char))
        if assertion := self._escaped_assertion(self.peek()):
            if assertion is not START:
                self._check_looks_ahead(start)
            self.at += 1
            return assertion
        escaped = self.escape(start, in_class=False)
        return self._character(escaped) if isinstance(escaped, int) else any_of(escaped)

    def _escaped_assertion(self, letter: str) -> Expression | None:
        if letter in ("b", "B"):
            return _word_boundary(self.shorthand("w"), wanted=letter == "b")
        return _ANCHORS.get(letter)

    def _character(self, point: int) -> Expression:
        members = self.cased([(point, point)])
        return Word(chr(point)) if members == ((point, point),) else any_of(members)

    def _quantified(self, atom: Expression) -> Expression:
        self._skip_comments()
        bounds = self._count()
        if bounds is None:
            return atom
        if self.pattern.startswith(("?", "+"), self.at) and not self.skip("?"):
            raise self.error("a possessive quantifier can't be enforced", self.at)
        return loop(atom, *bounds)

    def _count(self) -> tuple[int, int | None] | None:
        start = self.at
        found = self.take(_QUANTIFIER)
        if found is None:
            return None
        if found[0] in SIMPLE_COUNTS:
            return SIMPLE_COUNTS[found[0]]
        low, high = parse_bounds(*found.groups())
        if high is not None and low > high:
            raise self.error(f"the count {found[0]} is out of order", start)
        return low, high

    def _group(self, start: int) -> Expression:
        outer = (self.flags, self._in_lookbehind)
        look = ""
        if self.peek() == "?" and not self.take(_GROUP_NAME):
            look = next(filter(self.skip, _LOOKAROUND), "")
            if "<" in look:
                self._in_lookbehind = True
            elif look:
                self._check_looks_ahead(start)
            elif self._set_flags(start) == ")":
                self._skip_comments()
                if self._count():
                    raise self.error("flags can't be repeated", start)
                return NO_TEXT

        self._depth += 1
        if self._depth > MAX_GROUP_DEPTH:
            raise LimitError(f"groups nest deeper than MAX_GROUP_DEPTH ({MAX_GROUP_DEPTH})")
        body = self._alternatives()
        if not self.skip(")"):
            raise self.error("this '(' is never closed", start)
        self._depth -= 1
        self.flags, self._in_lookbehind = outer
        return _look(body, behind="<" in look, negated="!" in look) if look else body

    def _set_flags(self, start: int) -> str:
        """Reads `?flags-flags` and returns what ends it: `)`, or `:` if a group's body follows."""
        found = self.take(_FLAGS)
        if found is None:
            if self.skip("?P="):
                raise self.error("a back-reference can't be enforced", start)
            if self.skip("?>"):
                raise self.error("an atomic group can't be enforced", start)
            raise self.error("this kind of group is not supported", start)
        added, removed = set(found[1]), set(found[2] or "")
        if unknown := (added | removed) - set("aimsuxU"):
            raise self.error(f"the flag {min(unknown)!r} is not supported", start)
        self.flags = (self.flags | added) - removed
        if self.flavour != "ecmascript" and "u" in added | removed:  # the opposite of `a`
            self.flags = self.flags - {"a"} if "u" in added else self.flags | {"a"}
        return found[3]

    def _check_looks_ahead(self, start: int) -> None:
        if self._in_lookbehind:
            raise self.error("a lookbehind can't look at the text after it", start)


def parse_bounds(
    exactly: str | None, least: str | None, most: str | None
) -> tuple[int, int | None]:
    """From the digits of `{exactly}` or `{least,most}`."""
    low = parse_count(exactly or least or "0")
    return low, low if exactly else parse_count(most) if most else None


def parse_count(digits: str) -> int:
    digits = digits.lstrip("0") or "0"
    if len(digits) > len(str(MAX_COUNT)) or int(digits) > MAX_COUNT:
        raise LimitError(f"the count {digits[:20]} is above the limit MAX_COUNT ({MAX_COUNT})")
    return int(digits)
