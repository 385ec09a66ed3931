import pytest

from agentgrammar.errors import GrammarError, UnsupportedSchemaError
from agentgrammar.grammar import json_schema
from tests.grammar.schema.harness import allows, check_agreement, engine

DRAFT_4 = {"$schema": "http://json-schema.org/draft-04/schema#"}
DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#"}
DRAFT_2019 = {"$schema": "https://json-schema.org/draft/2019-09/schema"}
NULL = {"type": "null"}


@pytest.mark.parametrize(
    "schema",
    [
        {"$ref": "#/$defs/a~1b~0c%25", "$defs": {"a/b~c%": NULL}},
        {"$ref": "#/prefixItems/1", "prefixItems": [True, NULL]},
        {"$ref": "#it", "$defs": {"a": {"$anchor": "it", **NULL}}},
        {"$ref": "#it", "definitions": {"a": {"$id": "#it", **NULL}}, **DRAFT_7},
        {"allOf": [{"$ref": "#it"}], "definitions": {"a": {"id": "#it", **NULL}}, **DRAFT_4},
        {"$id": "http://x.test/a/b", "$ref": "../c", "$defs": {"c": {"$id": "/c", **NULL}}},
        {"$id": "urn:x:y", "$ref": "urn:x:y#/$defs/a", "$defs": {"a": NULL}},
        {
            "$ref": "inner",
            "$defs": {"a": True, "b": {"$id": "inner", "$ref": "#/$defs/a", "$defs": {"a": NULL}}},
        },
    ],
)
def test_a_reference_finds_its_target(schema):
    check_agreement(schema, [None, 1])


@pytest.mark.parametrize("draft", [{}, DRAFT_2019, DRAFT_7])
def test_keywords_beside_a_reference_count_from_2019_on(draft):
    schema = {"$ref": "#/definitions/a", "maximum": 5, "definitions": {"a": {"minimum": 2}}}
    check_agreement(schema | draft, [1, 3, 6])


def test_each_draft_has_its_own_keywords():
    values = [[], [1], ["a"], [1, "a"], [1, 2], {"a": 1}, {"b": 2, "a": 1}, 4]
    old = {"items": [{"type": "integer"}], "additionalItems": False, "dependencies": {"a": ["b"]}}
    check_agreement(old | {"const": 3} | DRAFT_4, values)
    check_agreement(old | {"prefixItems": [False]} | DRAFT_7, values)
    assert json_schema(old) == json_schema(old | DRAFT_7)


def test_a_dynamic_reference_goes_to_the_outermost_anchor():
    tree = {"$id": "tree", "$dynamicAnchor": "node", "items": {"$dynamicRef": "#node"}}
    narrow = {"$id": "narrow", "$dynamicAnchor": "node", "$ref": "tree", "maxItems": 1}
    schema = {
        "$id": "http://x.test/root",
        "properties": {"tree": {"$ref": "tree"}, "narrow": {"$ref": "narrow"}},
        "$defs": {"tree": tree, "narrow": narrow},
    }
    check_agreement(schema, [{key: [[1, 2]]} for key in ("tree", "narrow")] + [{"narrow": [[1]]}])


def test_a_recursive_reference_goes_to_the_outermost_anchor():
    tree = {"$id": "tree", "$recursiveAnchor": True, "items": {"$recursiveRef": "#"}}
    schema = {"$id": "http://x.test/root", "$recursiveAnchor": True, "$ref": "tree", "maxItems": 1}
    check_agreement(schema | {"$defs": {"tree": tree}} | DRAFT_2019, [[[1]], [[1, 2]]])


@pytest.mark.parametrize(
    "identity", [{"id": "http://x.test/a"}, {"$id": "http://x.test/a", **DRAFT_4}]
)
def test_the_root_is_known_by_either_spelling_of_its_id(identity):
    schema = {"allOf": [{"$ref": "http://x.test/a#/definitions/b"}], "definitions": {"b": NULL}}
    assert json_schema(schema | identity) == json_schema(NULL)


def test_an_id_inside_a_constant_is_no_target():
    with pytest.raises(UnsupportedSchemaError, match="none is ever fetched"):
        json_schema({"$ref": "http://x.test/a", "default": {"$id": "http://x.test/a"}})


@pytest.mark.parametrize("any_order", [False, True])
def test_recursion_with_no_way_out_is_removed(any_order):
    endless = {
        "type": "object",
        "properties": {"a": {"$ref": "#/$defs/e"}, "b": {}},
        "required": ["a"],
    }
    defs = {"$defs": {"e": endless}}
    with pytest.raises(GrammarError, match="no value satisfies"):
        json_schema({"$ref": "#/$defs/e"} | defs, any_order=any_order)
    optional = {"properties": {"x": {"$ref": "#/$defs/e"}, "y": {}}, "additionalProperties": False}
    grammar = json_schema(optional | defs, any_order=any_order)
    assert not engine().compile(grammar).matcher().accept_text('{"x')
    assert allows(grammar, '{"y": 1}')


def test_a_constant_can_be_checked_against_its_own_schema():
    schema = {"enum": [{"a": 1}, {"a": 2}, 1], "properties": {"a": {"$ref": "#"}}}
    check_agreement(schema, [{"a": 1}, {"a": 2}, 1, 2])
