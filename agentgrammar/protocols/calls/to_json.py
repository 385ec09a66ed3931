"""Rewrites a call's arguments as JSON while they stream, in time that is linear in their length.

The grammar has already checked the text, so nothing here can fail. Only the start of an escape, a
word or a marker is ever held back.
"""

import re
from collections.abc import Callable
from typing import Final

from agentgrammar.dialects.encodings import Encoding, GemmaArguments, JsonArguments, XmlArguments
from agentgrammar.grammar.arguments.keyed import KEY, RAW, VALUE
from agentgrammar.grammar.arguments.literals import PYTHON_WORDS
from agentgrammar.grammar.arguments.strings import ESCAPES, HEX_ESCAPES
from agentgrammar.grammar.schema.layout import quote
from agentgrammar.grammar.spans import SpanEnd, SpanPiece, SpanStart, SpanText
from agentgrammar.protocols.calls.labels import ARGUMENTS

_JSON_WORDS: Final = {python: word for word, python in PYTHON_WORDS.items()}
_PYTHON_WORD: Final = "|".join(_JSON_WORDS)
_HEX_ESCAPE: Final = "|".join(f"{letter}.{{{count}}}" for letter, count in HEX_ESCAPES.items())

# For each open quote, or none, one token. It doesn't match what is still incomplete.
_PYTHON_TOKEN: Final = {
    "": re.compile(rf"{_PYTHON_WORD}|['\"]|[^'\"TFN]+"),
    '"': re.compile(r'"|(?:[^"\\]+|\\.)+'),
    "'": re.compile(rf"'|[^'\\]+|\\(?:{_HEX_ESCAPE}|[^{''.join(HEX_ESCAPES)}])"),
}
_GEMMA_KEY: Final = re.compile(r"[^:}]+")
_GEMMA_TOKEN: Final = re.compile(r"None|[^N<]")


def to_json(encoding: Encoding) -> Callable[[SpanPiece], str]:
    """A function that takes each piece of one `ARGUMENTS` span, and gives the JSON that it adds."""
    if isinstance(encoding, JsonArguments):
        return _whole(str)
    if isinstance(encoding, GemmaArguments):
        return _whole(_Gemma(encoding.quote).feed)
    is_json = isinstance(encoding, XmlArguments) and not encoding.python_literals
    return _Keyed(str if is_json else _Python().feed).read


def _whole(convert: Callable[[str], str]) -> Callable[[SpanPiece], str]:
    return lambda piece: convert(piece.text) if isinstance(piece, SpanText) else ""


def _escaped(text: str) -> str:
    return quote(text)[1:-1]


class _Keyed:
    def __init__(self, literal: Callable[[str], str]) -> None:
        self._writers = {KEY: _escaped, RAW: _escaped, VALUE: literal}
        self._open: list[str] = []
        self._comma = ""

    def read(self, piece: SpanPiece) -> str:
        match piece:
            case SpanStart(label):
                self._open.append(label)
                return {ARGUMENTS: "{", KEY: self._comma + '"', RAW: '"'}.get(label, "")
            case SpanText(text):
                write = self._writers.get(self._open[-1])
                return write(text) if write else ""
            case SpanEnd():
                self._comma = ", "
                return {ARGUMENTS: "}", KEY: '": ', RAW: '"'}.get(self._open.pop(), "")


class _Python:
    def __init__(self) -> None:
        self._quote = ""
        self._held = ""

    def feed(self, text: str) -> str:
        text, position, written = self._held + text, 0, []
        while token := _PYTHON_TOKEN[self._quote].match(text, position):
            written.append(self._convert(token[0]))
            position = token.end()
        self._held = text[position:]
        return "".join(written)

    def _convert(self, token: str) -> str:
        if token == self._quote or (not self._quote and token in ("'", '"')):
            self._quote = "" if self._quote else token
            return '"'
        if self._quote != "'":
            return token if self._quote else _JSON_WORDS.get(token, token)
        if token.startswith("\\"):
            token = ESCAPES.get(token[1]) or chr(int(token[2:], 16))
        return _escaped(token)


class _Gemma:
    def __init__(self, marker: str) -> None:
        self._marker = marker
        self._held = ""
        self._brackets: list[str] = []
        self._in_string = False
        self._key_is_next = False
        self._in_bare_key = False

    def feed(self, text: str) -> str:
        text, position, written = self._held + text, 0, []
        while position < len(text):
            end, converted = self._step(text, position)
            if end == position:
                break
            written.append(converted)
            position = end
        self._held = text[position:]
        return "".join(written)

    def _step(self, text: str, position: int) -> tuple[int, str]:
        """Where the next token ends, and its JSON. One that is incomplete is empty."""
        if text.startswith(self._marker, position):
            self._in_string, self._key_is_next = not self._in_string, False
            return position + len(self._marker), '"'
        if self._in_string:
            end = self._end_of_string(text, position)
            return end, _escaped(text[position:end])
        if text[position] == "<":
            return position, ""
        if self._key_is_next and (key := _GEMMA_KEY.match(text, position)):
            opening, self._in_bare_key = "" if self._in_bare_key else '"', True
            return key.end(), opening + _escaped(key[0])
        if token := _GEMMA_TOKEN.match(text, position):
            return token.end(), self._convert(token[0])
        return position, ""

    def _end_of_string(self, text: str, position: int) -> int:
        if (end := text.find(self._marker, position)) >= 0:
            return end
        start = text.rfind("<", position)  # a marker has one, at its start
        return start if start >= 0 and self._marker.startswith(text[start:]) else len(text)

    def _convert(self, token: str) -> str:
        if token in ("{", "["):
            self._brackets.append(token)
        elif token in ("}", "]"):
            self._brackets.pop()
        self._key_is_next = token in ("{", ",") and self._brackets[-1] == "{"
        closing, self._in_bare_key = '"' if self._in_bare_key else "", False
        return closing + {":": ": ", ",": ", ", "None": "null"}.get(token, token)
