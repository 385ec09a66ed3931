"""A schema in a structural tag: closed as XGrammar closes it, and in any of its styles."""

from collections.abc import Iterable
from typing import Final

from agentgrammar.grammar.arguments.literals import UNDECLARED_KEY, LiteralBuilder, Spelling
from agentgrammar.grammar.arguments.strings import raw_string, text_before
from agentgrammar.grammar.automaton import Automaton
from agentgrammar.grammar.builders import sequence
from agentgrammar.grammar.nodes import NOTHING, Exact, Grammar, Marker, Relaxed, Unenforced
from agentgrammar.grammar.regular import chars, intersect, pattern_automaton
from agentgrammar.grammar.schema.cases import (
    ANY_NUMBER,
    ANY_WORD,
    ArrayCase,
    Case,
    KeyRule,
    ObjectCase,
    Pattern,
    Schema,
    StringCase,
)
from agentgrammar.grammar.schema.frontend import schema_grammar
from agentgrammar.grammar.schema.layout import Whitespace, layout_of, texts
from agentgrammar.grammar.schema.normalise import Normaliser
from agentgrammar.grammar.schema.resolve import Place
from agentgrammar.grammar.schema.sources import schema_of
from agentgrammar.grammar.structural_tags.fields import Fields
from agentgrammar.grammar.structural_tags.xml_styles import STYLES, xml_arguments

_DEFAULT_STYLES: Final = {"qwen_xml_parameter": "qwen_xml"}
_ALL_STYLES: Final = ("json", *STYLES, "gemma")


class _Gemma(Spelling):
    """XGrammar's reading of the notation, which has no `None` and no quoted keys."""

    def string(self, case: StringCase) -> Grammar:
        quote = Marker('<|"|>')
        return sequence(quote, raw_string(case, self._builder, text_before(quote.text)), quote)

    def key(self, name: str, /) -> Grammar:
        return Exact(name)

    def words(self, words: Iterable[str]) -> Grammar:
        return texts(words)

    def _any_key(self, language: Automaton | None, lengths: StringCase) -> Grammar:
        names = intersect(language, pattern_automaton(UNDECLARED_KEY, search=False))
        return chars(names, "text", lengths.min, lengths.max)


def schema_format(fields: Fields, name: str, *, lenient: bool) -> Grammar:
    """The grammar of the schema in the field `name`, with the options in the fields beside it."""
    # Servers write null for a tool that declares no parameters.
    source = True if fields.is_null(name) else fields.raw(name)
    if isinstance(source, str):
        source = fields.get(name, str)  # which charges for its length
    style = fields.get("style", str, _DEFAULT_STYLES.get(fields.get("type", str, ""), "json"))
    if style not in _ALL_STYLES:
        raise fields.error("style", f"{style[:40]!r} is none of {', '.join(_ALL_STYLES)}")
    any_order = fields.get("any_order", bool, False)
    bound = fields.bound("max_whitespace_cnt")
    whitespace: Whitespace = "flexible" if bound is None else bound
    excludes = fields.markers("excludes")

    with fields.blaming(name):
        if style == "json" and not excludes:
            grammar = schema_grammar(
                source, lenient, any_order, whitespace, closed=True, shared=fields.fuel
            )
            if not isinstance(grammar, Relaxed):
                return grammar
            notes, grammar = grammar.keywords, grammar.body
        else:
            normaliser = Normaliser(schema_of(source), fields.fuel)
            builder = LiteralBuilder(
                normaliser,
                layout_of(whitespace),
                lenient=lenient,
                any_order=any_order,
                closed=True,
                spelling=_Gemma if style == "gemma" else None,
            )
            root = normaliser.root
            if excludes:
                root = normaliser.algebra.all_of(root, _free_of(excludes))
            if style in STYLES:
                grammar = xml_arguments(root, builder, STYLES[style])
            else:
                [grammar] = builder.build([root])
            notes = tuple(builder.unenforced)
    if grammar is NOTHING or not notes:
        return grammar
    return Relaxed(grammar, (Unenforced(fields.inside(name, n.path), n.reason) for n in notes))


def _free_of(excludes: list[str]) -> Schema:
    """The values in which no string and no key, at any depth, holds one of `excludes`."""
    escaped = ("".join(f"\\u{{{ord(char):x}}}" for char in text) for text in excludes)
    pattern = Pattern("|".join(escaped), Place({}, "excludes"))

    def cases() -> tuple[Case, ...]:
        members = ObjectCase({}, rules=(KeyRule((), schema),), names=schema)
        strings = StringCase(unmatched=(pattern,))
        return ANY_WORD, ANY_NUMBER, strings, ArrayCase(rest=schema), members

    schema = Schema(cases)
    return schema
