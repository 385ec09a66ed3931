"""The character level of pattern syntax: escapes, bracketed classes and Unicode properties."""

import re
import sys
import unicodedata
from typing import Final

from agentgrammar.errors import GrammarError
from agentgrammar.grammar.regular.charsets import (
    Charset,
    Range,
    charset,
    negate,
    other_cases,
    spelled,
    unicode_property,
)
from agentgrammar.grammar.regular.flavours import SHORTHANDS, shorthand, split_flavour
from agentgrammar.grammar.regular.fuel import Fuel

_CONTROLS: Final = {"a": 7, "b": 8, "t": 9, "n": 10, "v": 11, "f": 12, "r": 13}
_POSIX_CLASSES: Final = {
    "alnum": "09AZaz",
    "alpha": "AZaz",
    "ascii": "\x00\x7f",
    "blank": "\t\t  ",
    "cntrl": "\x00\x1f\x7f\x7f",
    "digit": "09",
    "graph": "!~",
    "lower": "az",
    "print": " ~",
    "punct": "!/:@[`{~",
    "space": "\t\r  ",
    "upper": "AZ",
    "word": "09AZ__az",
    "xdigit": "09AFaf",
}

_HEX: Final = "[0-9a-fA-F]"
_SURROGATE_PAIR: Final = re.compile(rf"u([dD][89abAB]{_HEX}{{2}})\\u([dD][c-fC-F]{_HEX}{{2}})")
_HEX_ESCAPE: Final = re.compile(rf"x{_HEX}{{2}}|u{_HEX}{{4}}|U{_HEX}{{8}}|[xu]\{{{_HEX}{{1,8}}\}}")
_OCTAL: Final = re.compile(r"0[0-7]{0,2}|[1-3][0-7]{2}")
_CONTROL_LETTER: Final = re.compile(r"c([a-zA-Z])")
_CHARACTER_NAME: Final = re.compile(r"N\{([\w -]+)\}", re.ASCII)
_PROPERTY: Final = re.compile(r"([pP])(?:([A-Z])|\{(\^?)([\w &.=-]{1,80})\})", re.ASCII)
_POSIX: Final = re.compile(r"\[:(\^?)([a-z]+):\]")
# What follows the `]` of `[]` if that is a member, as in Python, and not the end of an empty class.
_REST_OF_CLASS: Final = re.compile(r"\](?:[^\[\]\\]|\\.)*+\]", re.DOTALL)
# Most classes hold no escape and no bracket, and are read at once.
_PLAIN_CLASS: Final = re.compile(r"([^\[\]\\]++)\]")
_RANGE: Final = re.compile(r"(.)(?:-(.))?", re.DOTALL)
_PROPERTY_COST: Final = 80_000  # a scan of all of Unicode
_FOLDING_COST: Final = 3_000  # the characters that have cases


class CharacterReader:
    """A cursor in a pattern, which reads whatever stands for one character."""

    def __init__(self, pattern: str, fuel: Fuel) -> None:
        self.flavour, self.pattern = split_flavour(pattern)
        self.fuel: Final = fuel
        self.at = 0
        self.flags: frozenset[str] = frozenset()
        self._properties: set[str] = set()

    def peek(self) -> str:
        return self.pattern[self.at : self.at + 1]

    def skip(self, text: str) -> bool:
        found = self.pattern.startswith(text, self.at)
        self.at += len(text) * found
        return found

    def take(self, token: re.Pattern[str]) -> re.Match[str] | None:
        found = token.match(self.pattern, self.at)
        if found:
            self.at = found.end()
        return found

    def error(self, cause: str, position: int) -> GrammarError:
        start, stop = max(position - 30, 0), position + 30
        excerpt = (
            "..." * (start > 0) + self.pattern[start:stop] + "..." * (stop < len(self.pattern))
        )
        return GrammarError(f"{cause}, at position {position} of the pattern {excerpt!r}")

    def cased(self, ranges: list[Range]) -> Charset:
        """The set of `ranges`, in any case if the `i` flag is on."""
        if "i" not in self.flags:
            return charset(ranges)
        self.fuel.spend(sum(min(last - first + 4, _FOLDING_COST) for first, last in ranges))
        others = other_cases(ranges)
        if "a" in self.flags:
            ascii_ranges = [(first, min(last, 0x7F)) for first, last in ranges]
            others = [span for span in other_cases(ascii_ranges) if span[1] <= 0x7F]
        return charset(ranges + others)

    def shorthand(self, letter: str) -> Charset:
        return shorthand(letter, self.flavour, "a" in self.flags)

    def bracketed(self, start: int) -> Charset:
        """Reads a class, after its `[`."""
        negated = self.skip("^")
        if plain := self.take(_PLAIN_CLASS):
            ranges = [(ord(first), ord(last or first)) for first, last in _RANGE.findall(plain[1])]
            if all(first <= last for first, last in ranges):
                self.fuel.spend(5 * len(ranges))
                return negate(self.cased(ranges)) if negated else self.cased(ranges)
            self.at = plain.start()
        return self._any_class(start, negated)

    def _any_class(self, start: int, negated: bool) -> Charset:
        ranges: list[Range] = []
        sets: list[Range] = []  # kept from case folding, or `\W` would take in `k` by way of `K`
        takes_bracket = _REST_OF_CLASS.match(self.pattern, self.at) is not None
        while self.peek() != "]" or takes_bracket:
            takes_bracket = False
            position = self.at
            first = self._member(start)
            if not isinstance(first, int):
                sets += first
            elif self.peek() != "-" or self.pattern.startswith("-]", self.at):
                ranges.append((first, first))
            else:
                self.at += 1
                last = self._member(start)
                if not isinstance(last, int):
                    ranges += [(first, first), (ord("-"), ord("-"))]
                    sets += last
                elif first > last:
                    raise self.error("this range is out of order", position)
                else:
                    ranges.append((first, last))
        self.at += 1
        self.fuel.spend(5 * len(ranges))
        members = self.cased(ranges)
        if sets:
            members = charset([*members, *sets])
        return negate(members) if negated else members

    def _member(self, start: int) -> int | Charset:
        position = self.at
        char = self.peek()
        if not char:
            raise self.error("this '[' is never closed", start)
        if char == "[" and (posix := self.take(_POSIX)):
            if posix[2] not in _POSIX_CLASSES:
                raise self.error(f"{posix[0]} is not a POSIX class", position)
            members = self.cased(list(spelled(_POSIX_CLASSES[posix[2]])))
            return negate(members) if posix[1] else members
        if char == "&" and self.skip("&&["):
            raise self.error("an intersection of classes is not supported", position)
        self.at += 1
        return self.escape(position, in_class=True) if char == "\\" else ord(char)

    def escape(self, start: int, *, in_class: bool) -> int | Charset:
        """Reads an escape, after its backslash: a code point or a set of them."""
        char = self.peek()
        if char in SHORTHANDS:
            self.at += 1
            members = self.shorthand(char)
            self.fuel.spend(len(members))
            return members
        if char in _CONTROLS:
            self.at += 1
            return _CONTROLS[char]
        if not char:
            raise self.error("the pattern ends in a backslash", start)
        if not (char.isascii() and char.isalnum()):
            self.at += 1
            return ord(char)
        if found := self.take(_PROPERTY):
            return self._property(found, start)
        point = self._numbered(start)
        if point is not None:
            return point
        if not in_class and char in "123456789k":
            raise self.error("a back-reference can't be enforced", start)
        raise self.error(f"\\{char} is not a valid escape here", start)

    def _numbered(self, start: int) -> int | None:
        """Reads a character that is given by its number or its name."""
        if found := self.take(_SURROGATE_PAIR):
            return ord(bytes.fromhex(found[1] + found[2]).decode("utf-16-be"))
        if found := self.take(_HEX_ESCAPE):
            point = int(found[0][1:].strip("{}"), 16)
            if point > sys.maxunicode:
                raise self.error("this code point is beyond Unicode", start)
            return point
        if found := self.take(_OCTAL):
            return int(found[0], 8)
        if found := self.take(_CONTROL_LETTER):
            return ord(found[1]) % 32
        if found := self.take(_CHARACTER_NAME):
            try:
                return ord(unicodedata.lookup(found[1]))
            except (KeyError, TypeError):  # the latter for the name of a sequence
                raise self.error(f"no character is named {found[1]!r}", start) from None
        return None

    def _property(self, found: re.Match[str], start: int) -> Charset:
        name = found[2] or found[4]
        if name not in self._properties:
            self._properties.add(name)
            self.fuel.spend(_PROPERTY_COST)
        members = unicode_property(name)
        if members is None:
            raise self.error(f"{name!r} is not a Unicode property", start)
        self.fuel.spend(4 * len(members))
        if "i" in self.flags:
            members = self.cased(list(members))
        return negate(members) if (found[1] == "P") != bool(found[3]) else members
