"""The check after decoding refuses just what the strict grammar would, and says why."""

import json
from contextlib import suppress

import pytest

from agentgrammar import GrammarError
from agentgrammar.dialects import JsonArguments
from agentgrammar.grammar.schema.loosening import NEAREST, Forced
from agentgrammar.protocols.calls.encodings.codec import Style
from agentgrammar.protocols.calls.grammar import value_grammar
from agentgrammar.tools.raw_schemas import RawJson
from agentgrammar.turns.values.check import matches
from agentgrammar.turns.values.review import review
from agentgrammar.turns.values.tree import parse
from tests.grammar.sampling import seeded
from tests.grammar.schema.generators import random_schema, random_value
from tests.grammar.schema.harness import exact, is_valid
from tests.protocols.calls.reading import walk


def reviewed(schema, text):
    return review(RawJson(schema, lenient=True), text, "f", with_cases=True)


def test_on_random_schemas_it_agrees_with_jsonschema_and_the_loose_grammar_allows_more():
    verdicts = []
    for rng in seeded(400):
        schema = {"allOf": [random_schema(rng, 2)]}
        with suppress(GrammarError):
            type_ = RawJson(schema)
            loose = value_grammar(JsonArguments(), type_, Style(Forced.NONE))
            texts = [json.dumps(random_value(rng)) for _ in range(4)]
            for text in filter(None, [*texts, walk(loose, rng), walk(type_.grammar, rng)]):
                valid = is_valid(exact(json.dumps(schema)), exact(text))
                assert (not review(type_, text, "f", with_cases=True).problem) == valid, (
                    schema,
                    text,
                )
                assert matches(loose, text) or not matches(type_.grammar, text), (schema, text)
                verdicts.append(valid)
    assert min(verdicts.count(True), verdicts.count(False)) > 300


@pytest.mark.parametrize(
    ("schema", "value", "kind", "rule"),
    [
        ({"type": "integer", "maximum": 2000}, 7500, "number", "a whole number and at most 2000"),
        ({"type": "integer"}, 2.5, "number", "a whole number"),
        ({"type": "number", "exclusiveMinimum": 0.5}, 0.5, "number", "above 0.5"),
        ({"type": "number", "multipleOf": 0.25}, 0.3, "number", "a multiple of 0.25"),
        ({"type": "string", "maxLength": 6}, "SUMMER2025", "string", "at most 6 characters long"),
        ({"type": "string", "pattern": "^[A-Z]+$"}, "abc", "string", "of the form ^[A-Z]+$"),
        ({"type": "string", "format": "date"}, "2025-02-30", "string", "a valid date"),
        ({"type": "string", "not": {"const": "root"}}, "root", "string", 'none of "root"'),
        ({"enum": ["Madrid", "Lisbon"]}, "Warsaw", "choice", 'one of "Lisbon", "Madrid"'),
        ({"oneOf": [{"const": "a"}, {"const": "b"}]}, "c", "choice", 'one of "a", "b"'),
        ({"enum": [10, 20]}, 15, "choice", "one of 10, 20"),
        ({"const": True}, False, "choice", "true or null"),
        (
            {"type": "array", "minItems": 1, "maxItems": 2},
            [1, 2, 3],
            "count",
            "a list of 1 to 2 items",
        ),
        ({"items": {"enum": [1, 2]}, "uniqueItems": True}, [1, 1], "count", "free of repeats"),
        (
            {"type": "object", "maxProperties": 0},
            {"a": 1},
            "count",
            "an object with exactly 0 keys",
        ),
    ],
)
def test_each_kind_of_constraint_can_be_written_and_is_then_named(schema, value, kind, rule):
    nested = {"properties": {"a": {"items": {"anyOf": [schema, {"type": "null"}]}}}}
    text = json.dumps({"a": [None, value]})
    assert matches(value_grammar(JsonArguments(), RawJson(nested), Style(Forced.NONE)), text)
    [one] = reviewed(nested, text).overruled
    assert (one.path, one.kind, one.rule) == ("a.1", kind, f"must be {rule}")
    assert (one.written, one.forced) == (json.dumps(value), False)


def test_a_union_is_judged_by_the_branch_that_was_meant():
    def pet(kind, most):
        properties = {"kind": {"const": kind}, "age": {"maximum": most}}
        return {"properties": properties, "required": ["kind"], "type": "object"}

    [one] = reviewed(
        {"oneOf": [pet("cat", 30), pet("dog", 20)]}, '{"kind": "dog", "age": 45}'
    ).overruled
    assert (one.path, one.rule) == ("age", "must be at most 20")


@pytest.mark.parametrize(
    ("schema", "written", "taken"),
    [
        ({"type": "integer", "maximum": 2000}, "7500", "2000"),
        ({"type": "integer", "exclusiveMinimum": 99.5}, "25", "100"),
        ({"type": "integer"}, "2.6", "3"),
        ({"type": "number", "multipleOf": 0.25, "maximum": 1.1}, "7", "1"),
        ({"type": "number", "exclusiveMaximum": 2}, "2.5", "1.9999999999999998"),
        ({"enum": [10, 20, 50]}, "36", "50"),
    ],
)
def test_a_number_that_opts_in_takes_the_nearest_allowed_value(schema, written, taken):
    found = reviewed({"items": schema, NEAREST: True}, f"[{written}, {written}]")
    assert found.usable_text() == f"[{taken}, {taken}]"
    assert [(one.written, one.forced) for one in found.overruled] == [(written, True)] * 2


def test_a_whole_number_reaches_a_receiver_of_integers_as_one():
    schema = {"prefixItems": [{"type": "integer"}, {"type": "integer"}, {"type": "number"}]}
    found = reviewed(schema, "[5.0, 1e3, 5.0]")
    assert (found.usable_text(), found.overruled) == ("[5, 1000, 5.0]", ())


@pytest.mark.parametrize("number", ["1e999999999", "1" * 5000, "1e-" + "9" * 900])
def test_a_vast_number_is_refused_where_it_is_constrained_and_left_alone_elsewhere(number):
    schema = {"prefixItems": [{"type": "number"}, {"type": "integer", "maximum": 5}]}
    assert [one.path for one in reviewed(schema, f"[{number}, {number}]").overruled] == ["1"]


def test_values_are_found_where_they_lie():
    text = ' {"a\\"": [1.5e3, {"": "}\\\\"}, []], "b" : null}'
    assert [(node.path, json.loads(node.text)) for node in parse(text).walk()][1:] == [
        ('a"', [1500, {"": "}\\"}, []]),
        ('a".0', 1500),
        ('a".1', {"": "}\\"}),
        ('a".1.', "}\\"),
        ('a".2', []),
        ("b", None),
    ]
