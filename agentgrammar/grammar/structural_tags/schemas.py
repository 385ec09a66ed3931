"""A schema in a structural tag: closed as XGrammar closes it, and in any of its styles."""

from typing import Final

from agentgrammar.grammar.nodes import NOTHING, Grammar, Relaxed, Unenforced
from agentgrammar.grammar.schema.build import Builder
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
from agentgrammar.grammar.schema.layout import Whitespace, layout_of
from agentgrammar.grammar.schema.normalise import Normaliser
from agentgrammar.grammar.schema.resolve import Place
from agentgrammar.grammar.schema.sources import schema_of
from agentgrammar.grammar.structural_tags.fields import Fields
from agentgrammar.grammar.xml_arguments import STYLES, xml_arguments

_DEFAULT_STYLES: Final = {"qwen_xml_parameter": "qwen_xml"}


def schema_format(fields: Fields, name: str, *, lenient: bool) -> Grammar:
    """The grammar of the schema in the field `name`, with the options in the fields beside it."""
    # Servers write null for a tool that declares no parameters.
    source = True if fields.is_null(name) else fields.raw(name)
    if isinstance(source, str):
        source = fields.get(name, str)  # which charges for its length
    style = fields.get("style", str, _DEFAULT_STYLES.get(fields.get("type", str, ""), "json"))
    if style != "json" and style not in STYLES:
        raise fields.error("style", f"{style[:40]!r} is none of json, {', '.join(STYLES)}")
    any_order = fields.get("any_order", bool, False)
    bound = fields.bound("max_whitespace_cnt")
    whitespace: Whitespace = "flexible" if bound is None else bound
    excludes = fields.markers("excludes")

    with fields.blaming(name):
        if style == "json" and not excludes:
            grammar = schema_grammar(
                source, lenient, any_order, whitespace, closed=True, shared=fields.budget
            )
            if not isinstance(grammar, Relaxed):
                return grammar
            notes, grammar = grammar.keywords, grammar.body
        else:
            normaliser = Normaliser(schema_of(source), fields.budget)
            builder = Builder(
                normaliser, layout_of(whitespace), lenient=lenient, any_order=any_order, closed=True
            )
            root = normaliser.root
            if excludes:
                root = normaliser.algebra.all_of(root, _free_of(excludes))
            if style == "json":
                [grammar] = builder.build([root])
            else:
                grammar = xml_arguments(root, builder, STYLES[style])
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
