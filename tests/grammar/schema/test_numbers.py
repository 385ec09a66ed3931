import json
import math
from fractions import Fraction

import pytest

from agentgrammar.errors import GrammarError, UnsupportedSchemaError
from agentgrammar.grammar import json_schema
from tests.grammar.sampling import seeded
from tests.grammar.schema.harness import allows, exact, is_valid, walk

BOUNDS = [
    0,
    1,
    2,
    9,
    10,
    18,
    99,
    100,
    205,
    65535,
    0.001,
    0.05,
    0.1,
    0.5,
    1.5,
    2.5,
    99.99,
    1e-7,
    1e21,
]
COMPARISONS = {
    "minimum": lambda value, bound: value >= bound,
    "maximum": lambda value, bound: value <= bound,
    "exclusiveMinimum": lambda value, bound: value > bound,
    "exclusiveMaximum": lambda value, bound: value < bound,
    "multipleOf": lambda value, step: value % step == 0,
}


def holds(schema, text):
    """Exact arithmetic, since `jsonschema` divides floats."""
    value = Fraction(text)
    return (schema["type"] == "number" or value.denominator == 1) and all(
        test(value, Fraction(repr(schema[keyword])))
        for keyword, test in COMPARISONS.items()
        if keyword in schema
    )


def random_range(rng):
    low, high = sorted(rng.choice(BOUNDS) * rng.choice([1, -1]) for _ in range(2))
    schema = {"type": rng.choice(["integer", "number", "number"])}
    if rng.random() < 0.8:
        schema[rng.choice(["minimum", "exclusiveMinimum"])] = low
    if rng.random() < 0.8:
        schema[rng.choice(["maximum", "exclusiveMaximum"])] = high
    if rng.random() < 0.3:
        schema["multipleOf"] = rng.choice([0.01, 0.25, 1.5, 2, 3, 7, 20, 1000])
    return schema, low, high


def test_ranges_and_multiples_agree_with_exact_arithmetic():
    for rng in seeded(120):
        schema, low, high = random_range(rng)
        near = [edge + shift for edge in (low, high) for shift in (-1, -0.01, 0, 0.5, 1)]
        near += [edge * factor for edge in (low, high) for factor in (-1, 0.1, 10)]
        near += [rng.randint(-30, 30) * schema.get("multipleOf", 1) for _ in range(8)]
        texts = [str(round(value)) for value in near]
        if schema["type"] == "number":
            texts += [f"{value + 0.0:.3f}" for value in near if 0.001 <= abs(value) < 1e9]
            if "multipleOf" not in schema:
                texts += [f"{value:e}" for value in near if value]
        try:
            grammar = json_schema(schema)
        except GrammarError:
            assert not any(holds(schema, text) for text in texts), schema
            continue
        for text in texts:
            assert allows(grammar, text) == holds(schema, text), (schema, text)
        for text in filter(None, (walk(grammar, rng, 40) for _ in range(8))):
            if abs(exact(text.replace("E", "e").partition("e")[2].lstrip("+-0") or "0")) < 1000:
                assert holds(schema, text), (schema, text)
            if "multipleOf" not in schema:
                assert is_valid(schema, json.loads(text)), (schema, text)


@pytest.mark.parametrize(
    ("bounds", "inside", "rounds_onto_the_bound"),
    [
        ({"exclusiveMaximum": 2}, math.nextafter(2, 0), "1.99999999999999999999"),
        ({"exclusiveMinimum": 0}, 5e-324, "1e-999"),
        ({"exclusiveMinimum": 0}, 1e-15, "0." + "0" * 400 + "1"),
        ({"maximum": 2**63 - 1}, 2**63 - 1, f"{2**63 - 1}.0"),
        ({"maximum": 1.7976931348623157e308}, 1.7976931348623157e308, "1.8e308"),
        ({"not": {"type": "integer"}}, 0.5, "1.00000000000000000001"),
        ({"multipleOf": 3}, 3 * 10**20 + 3, f"{3 * 10**20 + 3}.0"),
    ],
)
def test_a_number_is_still_valid_once_parsed_to_a_double(bounds, inside, rounds_onto_the_bound):
    grammar = json_schema({"type": "number", **bounds})
    assert allows(grammar, json.dumps(inside))
    assert not allows(grammar, rounds_onto_the_bound)


def test_an_integer_is_written_without_a_fraction():
    for schema in ({"type": "integer"}, {"type": "integer", "enum": [3]}):
        assert [allows(json_schema(schema), text) for text in ("3", "3.0")] == [True, False]
    assert allows(json_schema({"const": 3}), "3.0")


def test_draft_4_exclusive_flags_apply_to_their_bounds():
    grammar = json_schema({"type": "integer", "minimum": 1, "exclusiveMinimum": True, "maximum": 3})
    assert [n for n in range(5) if allows(grammar, str(n))] == [2, 3]


def test_a_large_step_is_enforced_if_it_ends_in_zeros_or_has_few_multiples():
    days = json_schema({"type": "integer", "multipleOf": 86400})
    assert [allows(days, str(n)) for n in (0, 172800, 172900, 8640)] == [True, True, False, False]
    few = json_schema({"type": "integer", "multipleOf": 99991, "minimum": 0, "maximum": 10**6})
    assert [allows(few, str(n)) for n in (199982, 199983)] == [True, False]
    with pytest.raises(UnsupportedSchemaError, match=r"#/multipleOf: .*MAX_REMAINDERS"):
        json_schema({"type": "integer", "multipleOf": 99991})
