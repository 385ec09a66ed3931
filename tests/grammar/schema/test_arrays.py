import itertools

import pytest

from agentgrammar.errors import UnsupportedSchemaError
from agentgrammar.grammar import json_schema
from tests.grammar.sampling import seeded
from tests.grammar.schema.harness import allows, check_agreement, dumps, exact, is_valid, walk

ARRAYS = [list(row) for size in range(5) for row in itertools.product([1, 2, "a"], repeat=size)]
INTEGER, STRING = {"type": "integer"}, {"type": "string"}
FEW = {"enum": [1, 2, "a"]}


@pytest.mark.parametrize(
    "schema",
    [
        {"items": INTEGER, "minItems": 2, "maxItems": 3},
        {"prefixItems": [STRING, INTEGER], "items": STRING, "minItems": 1},
        {"prefixItems": [STRING, INTEGER], "minItems": 4},
        {"prefixItems": [INTEGER, False, INTEGER]},
        {"prefixItems": [INTEGER, INTEGER, INTEGER], "maxItems": 2},
        {"contains": STRING, "minContains": 2, "maxItems": 3},
        {"contains": INTEGER, "minContains": 0, "maxContains": 1, "prefixItems": [FEW]},
        {"allOf": [{"contains": {"const": 1}}, {"contains": INTEGER, "maxContains": 2}]},
        {"oneOf": [{"items": INTEGER}, {"items": {"enum": [1, "a"]}}]},
        {"not": {"prefixItems": [STRING], "items": INTEGER}},
        {"items": FEW, "uniqueItems": True, "minItems": 2},
        {"items": {**INTEGER, "minimum": 1, "maximum": 2}, "uniqueItems": True},
        {
            "prefixItems": [FEW, FEW, {"const": 1}],
            "items": False,
            "uniqueItems": True,
            "minItems": 3,
        },
        {"uniqueItems": True, "maxItems": 1},
        {"items": FEW, "uniqueItems": True, "contains": INTEGER, "minContains": 2},
        {"items": FEW, "uniqueItems": True, "contains": INTEGER, "maxContains": 1, "minItems": 2},
        {"items": FEW, "uniqueItems": True, "not": {"items": INTEGER}, "maxItems": 2},
        {
            "items": FEW,
            "uniqueItems": True,
            "allOf": [{"contains": {"const": 1}}, {"contains": STRING}],
            "maxItems": 2,
        },
        {"prefixItems": [INTEGER], "contains": STRING, "unevaluatedItems": False},
        {
            "anyOf": [{"prefixItems": [STRING]}, {"prefixItems": [FEW, INTEGER]}],
            "unevaluatedItems": False,
        },
    ],
)
def test_array_keywords_hold_together(schema):
    check_agreement(schema, ARRAYS)
    grammar = json_schema({"type": "array", **schema})
    for text in filter(None, (walk(grammar, rng) for rng in seeded(6))):
        assert is_valid(schema, exact(text)), text


def test_unique_items_compare_values_not_spellings():
    schema = {"items": {"enum": [1, True, [1], {"a": 1}, {"a": 2}]}, "uniqueItems": True}
    values = [[1, True], [1, 1.0], [[1], [1.0]], [{"a": 1}, {"a": 2}], [{"a": 1}, 1, {"a": 1}]]
    check_agreement(schema, values)


def test_unique_items_over_many_values_cost_nothing_until_reached():
    grammar = json_schema({"items": {"enum": list(range(200))}, "uniqueItems": True})
    assert allows(grammar, dumps(list(range(199, 169, -1))))
    assert not allows(grammar, dumps([*range(30), 17]))


def test_a_large_bound_is_exact():
    grammar = json_schema({"items": {"type": "null"}, "minItems": 2999, "maxItems": 3000})
    verdicts = [allows(grammar, dumps([None] * size)) for size in range(2998, 3002)]
    assert verdicts == [False, True, True, False]


@pytest.mark.parametrize(
    "schema",
    [
        {},
        {"prefixItems": [FEW], "items": FEW, "contains": INTEGER},
        {"items": FEW, "allOf": [{"contains": INTEGER}, {"contains": {"const": 1}}]},
    ],
)
def test_unique_items_are_refused_where_they_cannot_be_tracked(schema):
    with pytest.raises(UnsupportedSchemaError, match="#/uniqueItems"):
        json_schema({"uniqueItems": True, **schema})
