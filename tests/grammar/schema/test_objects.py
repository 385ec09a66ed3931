import itertools
import json

import pytest

from agentgrammar.errors import UnsupportedSchemaError
from agentgrammar.grammar import json_schema
from tests.grammar.sampling import seeded
from tests.grammar.schema.harness import allows, check_agreement, dumps, is_valid, walk

INTEGER, STRING = {"type": "integer"}, {"type": "string"}
ABC = {"properties": {"a": INTEGER, "b": True, "c": STRING}}


def objects(arrange):
    return [
        dict(zip(keys, values, strict=True))
        for size in range(4)
        for keys in arrange(["a", "b", "c", "x1"], size)
        for values in itertools.product([1, "s"], repeat=size)
    ]


def has(key, schema=True):
    return {"properties": {key: schema}, "required": [key]}


@pytest.mark.parametrize("any_order", [False, True])
@pytest.mark.parametrize(
    "keywords",
    [
        {"required": ["b"], "additionalProperties": False},
        {"required": ["x1"], "additionalProperties": INTEGER},
        {
            "patternProperties": {"^[bx]": INTEGER, "1": {"maximum": 0}},
            "additionalProperties": False,
        },
        {"propertyNames": {"maxLength": 1, "not": {"const": "b"}}},
        {"propertyNames": {"enum": ["a", "x1"]}, "minProperties": 2},
        {"minProperties": 2, "maxProperties": 2},
        {"anyOf": [{"required": ["a"]}, {"required": ["c"]}]},
        {"oneOf": [{"required": ["a", "b"]}, {"required": ["b", "c"]}, has("b", STRING)]},
        {"not": {"properties": {"b": INTEGER}, "required": ["a"]}},
        {"not": {**ABC, "additionalProperties": INTEGER}},
        {"not": {"propertyNames": {"pattern": "^[ab]"}}},
        {"if": has("b", STRING), "then": {"required": ["c"]}, "else": {"maxProperties": 1}},
        {"dependentRequired": {"a": ["c"], "c": ["b"]}},
        {"dependentSchemas": {"a": has("b", INTEGER)}},
        {"anyOf": [has("x1", STRING), {"required": ["a"]}], "unevaluatedProperties": False},
    ],
)
def test_object_keywords_hold_together(keywords, any_order):
    schema = {"type": "object", **ABC, **keywords}
    arrange = itertools.permutations if any_order else itertools.combinations
    check_agreement(schema, objects(arrange), any_order=any_order)
    grammar = json_schema(schema, any_order=any_order)
    for text in filter(None, (walk(grammar, rng) for rng in seeded(3))):
        assert is_valid(schema, json.loads(text)), text


def test_keys_come_in_the_order_written_with_undeclared_ones_last():
    grammar = json_schema({"allOf": [{"properties": {"b": {}}}], "properties": {"a": {}}})
    orders = itertools.permutations("abx")
    assert [keys for keys in orders if allows(grammar, dumps(dict.fromkeys(keys)))] == [
        ("b", "a", "x")
    ]


@pytest.mark.parametrize("any_order", [False, True])
@pytest.mark.parametrize("keywords", [{}, {"propertyNames": {"maxLength": 3}}])
def test_a_declared_key_cannot_return_in_any_spelling(keywords, any_order):
    grammar = json_schema({"properties": {"a/": INTEGER}, **keywords}, any_order=any_order)
    assert allows(grammar, '{"a/": 1, "a/b": "s"}')
    for key in ("a/", r"\u0061/", r"a\/"):
        assert not allows(grammar, f'{{"a/": 1, "{key}": 2}}')
        assert not allows(grammar, f'{{"{key}": "s"}}')


@pytest.mark.parametrize("any_order", [False, True])
def test_repeating_an_undeclared_key_cannot_fake_validity(any_order):
    counted = json_schema({**ABC, "minProperties": 2}, any_order=any_order)
    assert not allows(counted, '{"x": 1, "x": 2}')
    mixed = json_schema({**ABC, "not": {"patternProperties": {"x": INTEGER}}}, any_order=any_order)
    assert allows(mixed, '{"x": 1, "x": "s"}')
    assert not allows(mixed, '{"x": "s", "x": 1}')


def test_a_minimum_that_needs_distinct_undeclared_keys_is_refused():
    with pytest.raises(UnsupportedSchemaError, match="#/minProperties"):
        json_schema({"minProperties": 2})


def test_any_order_over_many_keys_costs_nothing_until_reached():
    keys = [f"k{i}" for i in range(60)]
    schema = {"properties": dict.fromkeys(keys, INTEGER), "required": keys}
    grammar = json_schema(schema, any_order=True)
    assert allows(grammar, dumps(dict.fromkeys(reversed(keys), 1)))
    assert not allows(grammar, dumps(dict.fromkeys(reversed(keys[1:]), 1)))


def test_a_recursive_one_of_over_open_objects_is_exact():
    node = {"$ref": "#"}
    unary = [has(name, node) for name in ("not", "neg", "abs", "exp")]
    schema = {"type": "object", "oneOf": [has("value", INTEGER), *unary]}
    leaf = {"value": 1}
    values = [
        {"not": {"abs": leaf}},
        {"not": leaf, "neg": leaf},
        {"not": leaf, "neg": {}},
        {"not": leaf, "neg": {"abs": leaf, "exp": leaf}},
        {"not": {"value": "s"}},
    ]
    check_agreement(schema, values)


def test_many_conditions_on_one_key_do_not_multiply():
    rules = [
        {"if": {"properties": {"kind": {"const": i}}}, "then": {"required": [f"r{i}"]}}
        for i in range(20)
    ]
    values = [{"kind": 7, "r7": 0}, {"kind": 7, "r8": 0}, {"kind": 99}, {}]
    check_agreement({"type": "object", "allOf": rules}, values)


def test_a_recursive_schema_in_any_order_has_one_identity_wherever_it_stands():
    def tree(name):
        itself = {"$ref": f"#/$defs/{name}"}
        return {"type": "object", "properties": {name[0]: itself, "next": itself}}

    def holder(*names):
        schema = {
            "type": "array",
            "prefixItems": [{"$ref": f"#/$defs/{name}"} for name in names],
            "items": False,
            "$defs": {name: tree(name) for name in names},
        }
        return {child for child in json_schema(schema, any_order=True).children if child.children}

    assert len(holder("left", "right")) == 2
    assert holder("left", "right") == holder("right", "left")
