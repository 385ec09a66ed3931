"""A `ToolSpec` is a value: equal and hashed by content, and checked where it is made."""

import pytest

from agentgrammar import LimitError, Tool, ToolSpec, UnsupportedSchemaError, UserError, tool


def schema(**properties):
    return {"type": "object", "properties": properties}


def test_specs_are_equal_just_if_their_content_is():
    def specs():
        return [
            ToolSpec("f", "", schema(a={"const": 1}, b={})),
            ToolSpec("g", "", schema(a={"const": 1}, b={})),
            ToolSpec("f", "Other.", schema(a={"const": 1}, b={})),
            ToolSpec("f", "", schema(a={"const": True}, b={})),
            ToolSpec("f", "", schema(b={}, a={"const": 1})),
        ]

    assert specs() == specs()
    assert len({*specs(), *specs()}) == len(specs())


def test_a_tool_has_a_spec_that_ignores_its_function():
    def make():
        def add(a: int) -> int:
            """Add."""

        return tool(add)

    spec = make().spec
    assert spec == make().spec
    assert (spec.name, spec.description, spec.parameters) == ("add", "Add.", make().parameters)
    assert Tool.from_schema("f", "", schema(), print).spec == ToolSpec("f", "", schema())


def test_nothing_can_change_a_spec():
    given = schema(a={"type": "integer"})
    spec = ToolSpec("f", "", given)
    given["properties"]["b"] = spec.parameters["properties"]["c"] = {}
    assert spec.parameters == schema(a={"type": "integer"})
    with pytest.raises(AttributeError):
        spec.name = "g"


def nested(depth):
    return {"items": nested(depth - 1)} if depth else {}


@pytest.mark.parametrize(
    ("arguments", "error", "complaint"),
    [
        (("a b", "", {}), UserError, "tool 'a b': its name"),
        (("f", None, {}), UserError, "description must be a string"),
        (("f", "", {"type": "array"}), UserError, "of the type 'object'"),
        (("f", "", schema(a={"uniqueItems": True})), UnsupportedSchemaError, "a/uniqueItems"),
        (("f", "", schema(a=nested(600))), LimitError, "MAX_SCHEMA_DEPTH"),
    ],
)
def test_a_bad_spec_is_refused_by_name(arguments, error, complaint):
    with pytest.raises(error, match=complaint):
        ToolSpec(*arguments)
