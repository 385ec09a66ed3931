"""The grammar of a tool's arguments in each encoding."""

from functools import cache, partial
from typing import Any

from agentgrammar.dialects.encodings import (
    Encoding,
    GemmaArguments,
    JsonArguments,
    PythonArguments,
    XmlArguments,
)
from agentgrammar.dialects.placeholders import fill
from agentgrammar.errors import GrammarError
from agentgrammar.grammar import Grammar, repeat
from agentgrammar.grammar.arguments.keyed import UNDECLARED_KEY, KeyedStyle, keyed_arguments
from agentgrammar.grammar.arguments.literals import GemmaSpelling, LiteralBuilder, PythonSpelling
from agentgrammar.grammar.nodes import NOTHING
from agentgrammar.grammar.regular import complement, pattern_automaton
from agentgrammar.grammar.schema.layout import layout_of
from agentgrammar.grammar.schema.limits import too_deep
from agentgrammar.grammar.schema.normalise import Normaliser


def arguments_grammar(encoding: Encoding, schema: dict[str, Any], *, lenient: bool) -> Grammar:
    try:
        grammar = _build(encoding, Normaliser(schema), lenient)
    except RecursionError:
        raise too_deep() from None
    if grammar is NOTHING:
        raise GrammarError(
            "the dialect can write no arguments that fit the schema, since each would hold the "
            "marker that closes a string"
        )
    return grammar


def _build(encoding: Encoding, normaliser: Normaliser, lenient: bool) -> Grammar:
    root, flexible = normaliser.root, layout_of("flexible")
    builder = partial(LiteralBuilder, normaliser, lenient=lenient)
    match encoding:
        case JsonArguments():
            return builder(flexible, order=str if encoding.sort_keys else None).build([root])[0]
        case GemmaArguments():
            gemma = partial(GemmaSpelling, quote=encoding.quote)
            return builder(layout_of("compact"), spelling=gemma, order=str.lower).build([root])[0]
        case XmlArguments():
            values = builder(
                flexible, spelling=PythonSpelling if encoding.python_literals else None
            )
            return keyed_arguments(root, values, _elements(encoding))
        case PythonArguments():
            values = builder(flexible, spelling=PythonSpelling)
            return keyed_arguments(root, values, _keywords(encoding))


def _elements(encoding: XmlArguments) -> KeyedStyle:
    before_key, rest = encoding.element.split("$key")
    middle, closing = rest.split("$value")
    return KeyedStyle(
        before_key=before_key,
        frame=(fill(middle, is_string="false"), closing),
        raw_frame=(fill(middle, is_string="true"), closing),
    )


@cache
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
