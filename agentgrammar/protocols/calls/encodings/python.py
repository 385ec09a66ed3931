"""Arguments as Python's keyword arguments, whose values may be written as in Python or JSON."""

import re
from collections.abc import Iterable
from typing import Final

from agentgrammar.dialects import PythonArguments
from agentgrammar.grammar import Grammar, repeat, sequence
from agentgrammar.grammar.arguments.literals import UNDECLARED_KEY, LiteralBuilder, Spelling
from agentgrammar.grammar.arguments.strings import (
    ESCAPES,
    HEX_ESCAPES,
    python_spellings,
    python_string,
    single_quoted,
)
from agentgrammar.grammar.automaton import Automaton
from agentgrammar.grammar.regular import chars, complement, pattern_automaton
from agentgrammar.grammar.schema.build import Builder
from agentgrammar.grammar.schema.cases import Schema, StringCase
from agentgrammar.grammar.schema.layout import either, layout_of, texts
from agentgrammar.grammar.schema.loosening import Loosener
from agentgrammar.grammar.schema.normalise import Normaliser
from agentgrammar.protocols.calls.encodings.codec import Codec, Decoder, escaped
from agentgrammar.protocols.calls.encodings.keyed import KeyedDecoder, KeyedStyle, keyed_arguments

_PYTHON_WORDS: Final = {"true": "True", "false": "False", "null": "None"}
_JSON_WORDS: Final = {python: word for word, python in _PYTHON_WORDS.items()}
_PYTHON_WORD: Final = "|".join(_JSON_WORDS)
_HEX_ESCAPE: Final = "|".join(f"{letter}.{{{count}}}" for letter, count in HEX_ESCAPES.items())

# The next token, for each quote that may be open. An incomplete token doesn't match.
_PYTHON_TOKEN: Final = {
    "": re.compile(rf"{_PYTHON_WORD}|['\"]|[^'\"TFN]+"),
    '"': re.compile(r'"|(?:[^"\\]+|\\.)+'),
    "'": re.compile(rf"'|[^'\\]+|\\(?:{_HEX_ESCAPE}|[^{''.join(HEX_ESCAPES)}])"),
}


class PythonCodec(Codec):
    def __init__(self, encoding: PythonArguments) -> None:
        self._style = _keywords(encoding)

    def decoder(self) -> Decoder:
        return KeyedDecoder(PythonDecoder().feed).read

    def _builder(self, normaliser: Normaliser, *, any_order: bool) -> Builder:
        layout = layout_of("flexible")
        return LiteralBuilder(
            normaliser, layout, lenient=True, any_order=any_order, spelling=PythonSpelling
        )

    def _build(self, builder: Builder, loosener: Loosener, schema: Schema) -> Grammar:
        return keyed_arguments(schema, loosener, builder, self._style)


def _keywords(encoding: PythonArguments) -> KeyedStyle:
    comma = (",", repeat(" ", max=1))
    if encoding.escapes:
        return KeyedStyle(frame=("=", ""), comma=comma)
    # A quote belongs to the string unless the next argument, the next call or the end follows it.
    name = r"[A-Za-z0-9_.:/\-]+"
    ending = rf"{encoding.quote}(, ?{UNDECLARED_KEY}=|\)(\]|<|(, ?|\n){name}\())"
    return KeyedStyle(
        frame=("=", ""),
        raw_frame=("=" + encoding.quote, encoding.quote),
        raw_text=complement(pattern_automaton(ending, search=True)),
        comma=comma,
    )


class PythonSpelling(Spelling):
    """JSON, and also Python's words and single quotes. Templates mix the two freely."""

    def key(self, name: str, /) -> Grammar:
        return texts(python_spellings(name))

    def string(self, case: StringCase) -> Grammar:
        return python_string(case, self._builder)

    def words(self, words: Iterable[str]) -> Grammar:
        return texts(one for word in words for one in (word, _PYTHON_WORDS[word]))

    def _any_key(self, language: Automaton | None, lengths: StringCase) -> Grammar:
        as_json = sequence('"', chars(language, "json", lengths.min, lengths.max), '"')
        return either([as_json, single_quoted(language, lengths)])


class PythonDecoder:
    """Rewrites literals as JSON. It holds back only the start of an escape or a word."""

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
        return escaped(token)
