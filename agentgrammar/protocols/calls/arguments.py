"""The grammar of a tool's arguments in each encoding."""

from functools import cache, partial
from typing import Final
from weakref import WeakKeyDictionary

from agentgrammar.dialects.encodings import (
    Encoding,
    GemmaArguments,
    JsonArguments,
    PythonArguments,
    XmlArguments,
)
from agentgrammar.dialects.placeholders import fill
from agentgrammar.errors import GrammarError, UnsupportedSchemaError
from agentgrammar.grammar import Grammar, repeat
from agentgrammar.grammar.arguments.keyed import UNDECLARED_KEY, KeyedStyle, keyed_arguments
from agentgrammar.grammar.arguments.literals import GemmaSpelling, LiteralBuilder, PythonSpelling
from agentgrammar.grammar.nodes import NOTHING, Relaxed
from agentgrammar.grammar.regular import complement, pattern_automaton
from agentgrammar.grammar.schema.layout import layout_of
from agentgrammar.grammar.schema.limits import too_deep
from agentgrammar.grammar.schema.normalise import Normaliser
from agentgrammar.tools.declaration import Tool, naming, parameters_of
from agentgrammar.tools.parameters import Parameters

_KNOWN: Final[WeakKeyDictionary[Parameters, dict[Encoding, Grammar]]] = WeakKeyDictionary()


def arguments_grammar(encoding: Encoding, tool: Tool) -> Grammar:
    """Its `unenforced` may list more than that of the JSON does, if the tool checks it all."""
    parameters = parameters_of(tool)
    if isinstance(encoding, JsonArguments) and not encoding.sort_keys:
        return parameters.grammar
    known = _KNOWN.setdefault(parameters, {})
    if encoding not in known:
        with naming(tool.name):
            known[encoding] = _checked(encoding, parameters)
    return known[encoding]


def _checked(encoding: Encoding, parameters: Parameters) -> Grammar:
    try:
        normaliser = Normaliser(parameters.full_schema)
        builder = _builder(encoding, normaliser)
        if isinstance(encoding, XmlArguments | PythonArguments):
            grammar = keyed_arguments(normaliser.root, builder, _style(encoding))
        else:
            [grammar] = builder.build([normaliser.root])
        normaliser.release()
    except RecursionError:
        raise too_deep() from None
    if grammar is NOTHING:
        raise GrammarError(
            "the dialect can write no arguments that fit the schema, since each would hold the "
            "marker that closes a string"
        )
    if not builder.unenforced:
        return grammar
    if not parameters.lenient:
        checked = {gap.path for gap in parameters.grammar.unenforced}
        for gap in builder.unenforced:
            if gap.path not in checked:
                reason = f"this dialect's arguments aren't plain JSON, and in them {gap.reason}"
                raise UnsupportedSchemaError(reason, gap.path)
    return Relaxed(grammar, builder.unenforced)


def _builder(encoding: Encoding, normaliser: Normaliser) -> LiteralBuilder:
    flexible, builder = layout_of("flexible"), partial(LiteralBuilder, normaliser, lenient=True)
    match encoding:
        case JsonArguments():
            return builder(flexible, order=str)
        case GemmaArguments():
            gemma = partial(GemmaSpelling, quote=encoding.quote)
            return builder(layout_of("compact"), spelling=gemma, order=str.lower)
        case XmlArguments(python_literals=False):
            return builder(flexible)
        case _:
            return builder(flexible, spelling=PythonSpelling)


@cache
def _style(encoding: XmlArguments | PythonArguments) -> KeyedStyle:
    return _elements(encoding) if isinstance(encoding, XmlArguments) else _keywords(encoding)


def _elements(encoding: XmlArguments) -> KeyedStyle:
    before_key, rest = encoding.element.split("$key")
    middle, closing = rest.split("$value")
    return KeyedStyle(
        before_key=before_key,
        frame=(fill(middle, is_string="false"), closing),
        raw_frame=(fill(middle, is_string="true"), closing),
    )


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
