"""The tokens of GBNF, and the meaning of its literals and character classes."""

import re
import sys
from collections.abc import Iterator
from typing import Final, NamedTuple

from agentgrammar.errors import GrammarError
from agentgrammar.grammar.regular.charsets import Charset, charset, negate

_TOKEN: Final = re.compile(
    r"""
    (?P<blank>   \s+ | \#[^\n]* )
  | (?P<head>    [\w-] [\w.-]*+ (?: \[ [^\]\n]* \] )? (?= (?: \s | \#[^\n]*+ )*+ ::= ) )
  | (?P<name>    [\w-] [\w-]*+ (?: \. [\w-]+ )*+ )
  | (?P<literal> " (?: [^"\\\n]++ | \\. )*+ " )
  | (?P<class>   \[ (?: [^\]\\\n]++ | \\. )*+ \] )
  | (?P<count>   \{ [^{}]*+ \} )
  | (?P<token>   !? < [^>\n]++ > )
  | (?P<sign>    ::= | [()|*+?.,=] )
  | (?P<stray>   . )
    """,
    re.VERBOSE | re.ASCII,
)
_UNCLOSED: Final = {
    '"': "this literal is not closed on its line; write a line break as \\n",
    "[": "this class is not closed on its line; write a line break as \\n",
    "{": "this count is never closed",
    "'": "a literal goes in double quotes",
}
_ESCAPE: Final = r"\\(?:x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|.)"
_LITERAL_ESCAPE: Final = re.compile(_ESCAPE)
_CLASS_MEMBER: Final = re.compile(rf"({_ESCAPE}|.)(?:-({_ESCAPE}|.))?")
_CONTROLS: Final = {"0": 0, "a": 7, "b": 8, "t": 9, "n": 10, "v": 11, "f": 12, "r": 13, "e": 27}


class Lexeme(NamedTuple):
    kind: str
    """The name of a group of `_TOKEN`, the text itself for a sign, or `end`."""
    text: str
    offset: int


class Source:
    """The text of a grammar, with its line ends normalised, which errors point into."""

    def __init__(self, text: str) -> None:
        self.text: Final = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")

    def where(self, offset: int) -> str:
        line = self.text.count("\n", 0, offset) + 1
        column = offset - self.text.rfind("\n", 0, offset)
        return f"line {line}, column {column}"

    def error(self, cause: str, offset: int) -> GrammarError:
        return GrammarError(f"{self.where(offset)}: {cause}")

    def lexemes(self) -> Iterator[Lexeme]:
        for found in _TOKEN.finditer(self.text):
            kind, text = str(found.lastgroup), found[0]
            if kind == "stray":
                raise self.error(_UNCLOSED.get(text, f"unexpected {text!r}"), found.start())
            if kind != "blank":
                yield Lexeme(text if kind == "sign" else kind, text, found.start())
        yield Lexeme("end", "", len(self.text))

    def literal(self, lexeme: Lexeme) -> str:
        def unescape(escape: re.Match[str]) -> str:
            return chr(self._code_point(escape[0], lexeme.offset + 1 + escape.start()))

        text = _LITERAL_ESCAPE.sub(unescape, lexeme.text[1:-1])
        try:
            # Joins the halves of a surrogate pair, as JSON writes one.
            return text.encode("utf-16", "surrogatepass").decode("utf-16")
        except UnicodeDecodeError:
            raise self.error("this literal holds a lone surrogate", lexeme.offset) from None

    def character_class(self, lexeme: Lexeme) -> Charset:
        negated = lexeme.text.startswith("[^")
        ranges = []
        for member in _CLASS_MEMBER.finditer(lexeme.text, 1 + negated, len(lexeme.text) - 1):
            first = last = self._code_point(member[1], lexeme.offset + member.start(1))
            if member[2]:
                last = self._code_point(member[2], lexeme.offset + member.start(2))
            if first > last:
                raise self.error("this range is out of order", lexeme.offset + member.start())
            ranges.append((first, last))
        return negate(charset(ranges)) if negated else charset(ranges)

    def _code_point(self, spelling: str, offset: int) -> int:
        if len(spelling) > 2:
            if (point := int(spelling[2:], 16)) > sys.maxunicode:
                raise self.error("this code point is beyond Unicode", offset)
            return point
        char = spelling[-1]
        if len(spelling) == 1 or not char.isalnum():
            return ord(char)
        if char in _CONTROLS:
            return _CONTROLS[char]
        if char in "xuU":
            digits = {"x": 2, "u": 4, "U": 8}[char]
            raise self.error(f"{spelling} takes {digits} hexadecimal digits", offset)
        remedy = "; write out the characters of the class" if char in "dDsSwW" else ""
        raise self.error(f"{spelling} is not an escape{remedy}", offset)
