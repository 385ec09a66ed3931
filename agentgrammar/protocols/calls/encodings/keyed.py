"""What XML and Python arguments share: a list of keys and values, where a string may be raw text.

Nothing in such a text says what type a value has, so labels carry the schema's verdict to whoever
reads it. Where a text is both a string and another value, as `null` is for an optional string, the
parser prefers the reading with fewer labels, which is the other value.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Final

from agentgrammar.grammar.arguments.literals import UNDECLARED_KEY, with_gaps_noted
from agentgrammar.grammar.arguments.strings import raw_string, text_before
from agentgrammar.grammar.automaton import Automaton
from agentgrammar.grammar.builders import repeat, sequence
from agentgrammar.grammar.nodes import NOTHING, Exact, Grammar, Labelled, Marker, Text
from agentgrammar.grammar.regular import (
    chars,
    complement,
    from_strings,
    intersect,
    pattern_automaton,
)
from agentgrammar.grammar.schema.build import Builder
from agentgrammar.grammar.schema.cases import ANY_STRING, ObjectCase, Schema, StringCase
from agentgrammar.grammar.schema.layout import Layout, Parts, either
from agentgrammar.grammar.schema.loosening import Loosener
from agentgrammar.grammar.schema.objects import object_grammar
from agentgrammar.grammar.spans import SpanEnd, SpanPiece, SpanStart, SpanText
from agentgrammar.protocols.calls.encodings.codec import escaped
from agentgrammar.protocols.calls.labels import ARGUMENTS

KEY: Final = "key"
VALUE: Final = "value"
RAW: Final = "raw"
"""Fills a `VALUE` that is a string as raw text. Any other is in the builder's notation."""


@dataclass(frozen=True, slots=True, kw_only=True)
class KeyedStyle:
    """An argument is `before_key`, its key, and its value between the two markers of a frame."""

    before_key: str = ""
    frame: tuple[str, str]
    raw_frame: tuple[str, str] | None = None
    """If given, a string is raw text in this frame."""
    raw_text: Automaton | None = None
    """What raw text may be. By default, whatever doesn't hold the closing marker."""
    comma: Parts = ()


def keyed_arguments(
    schema: Schema, loosener: Loosener, builder: Builder, style: KeyedStyle
) -> Grammar:
    """The objects of `schema`, or `NOTHING` if it has none that can be written so."""
    notation = _Keyed(builder, style)
    strict = [case for case in schema.cases if isinstance(case, ObjectCase)]
    objects = [case for case in loosener.loosen(schema).cases if isinstance(case, ObjectCase)]
    if style.raw_frame == style.frame:
        objects = list(map(_read_alike, strict, objects))
    grammar = either(
        with_gaps_noted(case, object_grammar(case, builder, notation), builder)
        for case in map(builder.as_built, objects)
    )
    # A reader can't see that a network with labels may be empty.
    return repeat(grammar, max=1) if grammar.nullable else grammar


def _read_alike(strict: ObjectCase, loose: ObjectCase) -> ObjectCase:
    """Beside a raw string, other types keep their constraints, which decide how a text is read.

    That bends no value, since the string takes whatever they don't.
    """

    def value(key: str) -> Schema:
        cases = loose.properties[key].cases
        if not (strings := [case for case in cases if isinstance(case, StringCase)]):
            return loose.properties[key]
        others = [case for case in strict.properties[key].cases if not isinstance(case, StringCase)]
        return Schema((*strings, *others))

    return loose._replace(properties={key: value(key) for key in loose.properties})


class _Keyed:
    def __init__(self, builder: Builder, style: KeyedStyle) -> None:
        self._builder = builder
        self._style = style
        self.layout: Final = Layout((), style.comma, (), braces=("", ""))

    def key(self, name: str, /) -> Grammar:
        return _framed((self._style.before_key, ""), KEY, Exact(name))

    def other_key(self, language: Automaton, declared: list[str], lengths: StringCase) -> Grammar:
        with self._builder.fuel.metered():
            names = intersect(language, pattern_automaton(UNDECLARED_KEY, search=False))
            names = intersect(names, complement(from_strings(declared)))
            key = chars(names, "text", lengths.min, lengths.max)
        return _framed((self._style.before_key, ""), KEY, key)

    def value(self, schema: Schema) -> Grammar:
        frame, raw_frame = self._style.frame, self._style.raw_frame
        if raw_frame is None:
            return _framed(frame, VALUE, self._builder.build([schema])[0])
        strings = [case for case in schema.cases if isinstance(case, StringCase)]
        others = Schema(tuple(case for case in schema.cases if not isinstance(case, StringCase)))
        raw = either(
            with_gaps_noted(case, self._raw(case, raw_frame[1]), self._builder) for case in strings
        )
        return either(
            [
                _framed(frame, VALUE, self._builder.build([others])[0]),
                _framed(raw_frame, VALUE, _framed(("", ""), RAW, raw)),
            ]
        )

    def _raw(self, case: StringCase, closing: str) -> Grammar:
        """The bare marker is banned too, or a model that omits a newline would never get out."""
        if self._style.raw_text is None and case == ANY_STRING:
            return Text([closing.strip()], until=closing)
        writable = self._style.raw_text or text_before(closing.strip())
        return raw_string(case, self._builder, writable)


def _framed(frame: tuple[str, str], label: str, body: Grammar) -> Grammar:
    before, after = (Marker(marker) if marker else "" for marker in frame)
    return NOTHING if body is NOTHING else sequence(before, Labelled(label, body), after)


class KeyedDecoder:
    """Writes the labelled keys and values as JSON. `literal` converts a value that isn't raw."""

    def __init__(self, literal: Callable[[str], str]) -> None:
        self._writers = {KEY: escaped, RAW: escaped, VALUE: literal}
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
