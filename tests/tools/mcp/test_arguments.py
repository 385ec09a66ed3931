"""Each keyword of a server's schema is enforced, checked after decoding, or refused."""

import json

import pytest

from agentgrammar import ModelRetry, UnsupportedSchemaError
from agentgrammar.tools.mcp.arguments import ServerParameters
from tests.reference import matches

UNIQUE = {"type": "array", "uniqueItems": True}


def parameters(properties, **rest):
    return ServerParameters({"type": "object", "properties": properties, **rest}, dict)


def test_undeclared_keys_are_forbidden_unless_the_schema_speaks_of_them():
    declared = {"a": {"type": "integer"}}
    assert not matches(parameters(declared).grammar, '{"a": 1, "b": 2}')
    assert matches(parameters(declared, additionalProperties=True).grammar, '{"a": 1, "b": 2}')
    assert matches(parameters(declared, required=["b"]).grammar, '{"a": 1, "b": 2}')
    assert matches(ServerParameters({"type": "object"}, dict).grammar, '{"b": 2}')


def test_the_model_is_shown_the_schema_as_it_was_sent():
    assert parameters({}).schema == {"type": "object", "properties": {}}


@pytest.mark.parametrize("draft", [None, "http://json-schema.org/draft-07/schema#"])
def test_what_the_grammar_leaves_out_is_checked(draft):
    checked = parameters({"ids": UNIQUE}, **({"$schema": draft} if draft else {}))
    assert checked.grammar.unenforced
    assert checked.validate('{"ids": [1, 2]}') == {"ids": [1, 2]}
    with pytest.raises(ModelRetry, match=r"ids: \[1, 1\] has non-unique"):
        checked.validate('{"ids": [1, 1]}')


def test_the_check_agrees_with_the_grammar_on_what_both_enforce():
    either = [{"type": "string", "format": "date"}, {"type": "string", "format": "uuid"}]
    checked = parameters(
        {
            "ids": UNIQUE,
            "step": {"type": "number", "multipleOf": 0.1},
            "word": {"type": "string", "pattern": r"^\p{L}+$"},
            "when": {"oneOf": either},
        }
    )
    arguments = {"step": 0.3, "word": "é", "when": "2024-02-29"}
    assert checked.validate(json.dumps(arguments)) == arguments


def test_references_that_multiply_are_not_followed_for_ever():
    definitions = {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(20)}
    checked = parameters(
        {"ids": {"$ref": "#/$defs/d0"}}, **{"$defs": definitions | {"d20": UNIQUE}}
    )
    with pytest.raises(ModelRetry, match="too large or too deeply nested"):
        checked.validate('{"ids": []}')


@pytest.mark.parametrize(
    ("properties", "rest", "path"),
    [
        ({"a": {"type": "string", "pattern": r"(a)\1"}}, {}, "#/properties/a/pattern"),
        ({"a": {"$ref": "other.json"}}, {}, "#/properties/a/$ref"),
        ({"a": UNIQUE}, {"patternProperties": {"^x": {}}}, "#/properties/a/uniqueItems"),
    ],
)
def test_what_can_be_neither_enforced_nor_checked_is_refused(properties, rest, path):
    with pytest.raises(UnsupportedSchemaError) as caught:
        parameters(properties, **rest)
    assert caught.value.path == path
