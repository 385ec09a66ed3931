"""The XML styles of arguments: what models write, what is refused, and walks judged by XGrammar."""

import json
import re

import jsonschema
import pytest

from agentgrammar.engine import Vocabulary
from agentgrammar.errors import GrammarError, UnsupportedSchemaError
from agentgrammar.grammar import structural_tag
from agentgrammar.grammar.structural_tags.xml_styles import STYLES
from tests.grammar.sampling import check_invariants, walks
from tests.reference import Reference, matches

WEATHER = {
    "type": "object",
    "properties": {"city": {"type": "string"}, "n": {"type": "integer"}},
    "required": ["city"],
}
VARIED = {
    "type": "object",
    "properties": {
        "text": {"type": "string"},
        "unit": {"enum": ["c", "f"]},
        "code": {"type": "string", "pattern": "^[A-Z]{2}$"},
        "sizes": {"type": "array", "items": {"type": "integer", "minimum": 1}, "maxItems": 2},
        "place": {"properties": {"up": {"type": "boolean"}}, "type": "object"},
        "flag": {"type": "boolean"},
    },
    "required": ["unit", "sizes"],
}
WRITTEN = {
    "qwen_xml": "<parameter=city>\nParis\n</parameter>\n<parameter=n>\n2\n</parameter>\n",
    "minimax_xml": '<parameter name="city">Paris</parameter>\n<parameter name="n">2</parameter>',
    "deepseek_xml": '<｜DSML｜parameter name="city" string="true">Paris</｜DSML｜parameter>\n'
    '<｜DSML｜parameter name="n" string="false">2</｜DSML｜parameter>',
    "deepseek_v4_1_xml": '<｜DSML｜ parameter name="city" string="true">Paris</｜DSML｜ parameter>'
    '<｜DSML｜ parameter name="n" string="false">2</｜DSML｜ parameter>',
    "glm_xml": "<arg_key>city</arg_key><arg_value>Paris</arg_value>"
    "<arg_key>n</arg_key>\n<arg_value>2</arg_value>",
    "cohere_xml": '<cofl:value name="city" type="raw">Paris</cofl:value>'
    '<cofl:value name="n" type="json">2</cofl:value>',
    "kimi_k3_xml": '<|open|>argument key="city" type="string"<|sep|>Paris<|close|>argument<|sep|>'
    '<|open|>argument key="n" type="number"<|sep|>2<|close|>argument<|sep|>',
}


def format_of(schema, style="qwen_xml", **options):
    return {"type": "json_schema", "json_schema": schema, "style": style, **options}


def arguments(schema, style="qwen_xml", **options):
    grammar = structural_tag(format_of(schema, style, **options))
    check_invariants(grammar)
    return grammar


def qwen(**values):
    return "".join(f"<parameter={key}>{value}</parameter>" for key, value in values.items())


def cohere(kind, content, name=None):
    key = "" if name is None else f' name="{name}"'
    return f'<cofl:value{key} type="{kind}">{content}</cofl:value>'


@pytest.mark.parametrize("style", STYLES)
def test_each_style_takes_what_its_models_write(style):
    grammar, text = arguments(WEATHER, style), WRITTEN[style]
    assert matches(grammar, text)
    assert not matches(grammar, text.replace("2", "two"))
    assert not matches(grammar, text.replace("city", "town"))
    assert not matches(grammar, text.replace("Paris", f"Pa{STYLES[style].closing}ris"))
    assert not matches(grammar, "")


@pytest.mark.parametrize("style", STYLES)
def test_xgrammar_accepts_our_walks(style, xgrammar_matches):
    format = format_of(VARIED, style)
    theirs = xgrammar_matches(
        structural_tag=json.dumps({"type": "structural_tag", "format": format})
    )
    for text in walks(structural_tag(format), 6):
        assert theirs(text), text


@pytest.mark.parametrize("any_order", [False, True])
def test_walks_hold_valid_arguments(any_order):
    for text in walks(arguments(VARIED, "deepseek_xml", any_order=any_order), 10):
        found = re.findall(
            r'name="(\w+)" string="(\w+)">(.*?)</｜DSML｜parameter>', text, re.DOTALL
        )
        values = {key: value if raw == "true" else json.loads(value) for key, raw, value in found}
        assert len(values) == len(found)
        jsonschema.validate(values, VARIED)


def test_markers_match_control_tokens():
    vocabulary = Vocabulary(
        [bytes([byte]) for byte in range(256)], control_tokens={"｜DSML｜": 256}, stop_tokens=[257]
    )
    matcher = Reference(arguments(WEATHER, "deepseek_xml"), vocabulary)
    assert matcher.accept(ord("<"))
    assert matcher.allowed() == {256}


def test_a_bounded_string_cannot_hold_the_closing_marker_either():
    grammar = arguments({"properties": {"a": {"type": "string", "maxLength": 20}}})
    assert matches(grammar, qwen(a="</parameter"))
    assert not matches(grammar, qwen(a="</parameter>"))
    assert not matches(grammar, qwen(a="x" * 21))


def test_undeclared_keys_are_names_that_are_not_declared():
    grammar = arguments({**WEATHER, "additionalProperties": {"type": "boolean"}})
    assert matches(grammar, qwen(city="Oslo", _windy="true"))
    assert not matches(grammar, qwen(city="Oslo", n="true"))
    assert not matches(grammar, qwen(city="Oslo", **{"9": "true"}))


def test_listed_property_names_start_with_the_marker():
    grammar = arguments({"type": "object", "propertyNames": {"enum": ["a", "b"]}})
    assert matches(grammar, qwen(b="1"))
    assert not matches(grammar, qwen(c="1"))


def test_one_of_stays_exact_at_the_top():
    grammar = arguments(
        {**WEATHER, "required": [], "oneOf": [{"required": ["city"]}, {"required": ["n"]}]}
    )
    texts = [qwen(), qwen(city="Oslo"), qwen(n=1), qwen(city="Oslo", n=1)]
    assert [matches(grammar, text) for text in texts] == [False, True, True, False]


def test_no_arguments_are_no_text():
    assert arguments({"type": "object", "additionalProperties": False}).nullable


def test_the_type_attribute_follows_the_value():
    grammar = arguments({"properties": {'a"&': {"type": ["null", "boolean"]}}}, "kimi_k3_xml")
    element = '<|open|>argument key="a&quot;&amp;" type="{}"<|sep|>{}<|close|>argument<|sep|>'
    assert matches(grammar, element.format("null", "null"))
    assert matches(grammar, element.format("boolean", "true"))
    assert not matches(grammar, element.format("null", "true"))


def test_nested_json_may_be_recursive():
    grammar = arguments({"type": "object", "properties": {"next": {"$ref": "#"}}})
    assert matches(grammar, qwen(next='{"next": {"next": {}}}'))
    assert not matches(grammar, qwen(next='{"next": 1}'))


def test_cohere_nests_its_elements_to_any_depth():
    children = {"type": "array", "items": {"$ref": "#"}, "maxItems": 2}
    grammar = arguments({"type": "object", "properties": {"children": children}}, "cohere_xml")

    def tree(*branches):
        return cohere("list", "".join(cohere("dict", branch) for branch in branches), "children")

    assert matches(grammar, tree(tree(tree(), ""), tree()))
    assert not matches(grammar, tree(tree("", "", "")))


def test_cohere_lists_follow_prefix_items():
    pair = {"type": "array", "prefixItems": [{"type": "string"}, {"type": "null"}], "minItems": 1}
    grammar = arguments({"properties": {"a": pair}}, "cohere_xml")
    items = [cohere("raw", "x"), cohere("json", "null"), cohere("json", "null")]
    verdicts = [matches(grammar, cohere("list", "".join(items[:n]), "a")) for n in range(4)]
    assert verdicts == [False, True, True, False]


@pytest.mark.parametrize("any_order", [False, True])
def test_cohere_recursion_with_no_way_out_is_refused(any_order):
    endless = {**WEATHER, "properties": {"city": {"$ref": "#"}, "n": {}}}
    with pytest.raises(GrammarError, match="matches no text"):
        arguments(endless, "cohere_xml", any_order=any_order)


@pytest.mark.parametrize("keyword", [{"uniqueItems": True}, {"contains": {"const": 1}}])
def test_cohere_refuses_what_its_lists_cannot_enforce(keyword):
    with pytest.raises(UnsupportedSchemaError, match=next(iter(keyword))):
        arguments({"properties": {"a": {"type": "array", **keyword}}}, "cohere_xml")


def test_the_deprecated_format_is_the_qwen_style():
    deprecated = {"type": "qwen_xml_parameter", "json_schema": WEATHER}
    assert structural_tag(deprecated) == arguments(WEATHER)
