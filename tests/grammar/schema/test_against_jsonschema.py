"""Random schemas, judged by `jsonschema`. Set AGENTGRAMMAR_TEST_SCALE above 1 for more of them."""

import json
from collections import Counter

from agentgrammar.errors import GrammarError, LimitError, UnsupportedSchemaError
from agentgrammar.grammar import json_schema
from agentgrammar.grammar.nodes import NOTHING
from agentgrammar.grammar.schema.frontend import schema_grammar
from agentgrammar.grammar.schema.keywords import ASSERTIONS
from agentgrammar.grammar.schema.resolve import UNDECLARED
from tests.grammar.sampling import seeded
from tests.grammar.schema.generators import random_schema, random_value
from tests.grammar.schema.harness import allows, dumps, is_valid, walk


def compiled(schema, **options):
    try:
        return schema_grammar(schema, **options)
    except (UnsupportedSchemaError, LimitError):
        return None


def parsed(text):
    """`jsonschema` can't divide the infinity that Python makes of `1e999`."""
    return json.loads(text, parse_float=lambda number: max(min(float(number), 1e300), -1e300))


def test_every_walk_through_the_masks_ends_in_a_valid_value():
    finished = 0
    for rng in seeded(250):
        schema = random_schema(rng, 2)
        whitespace = rng.choice(["spaced", "compact", 2])
        grammar = compiled(schema, any_order=rng.random() < 0.5, whitespace=whitespace)
        if grammar not in (None, NOTHING):
            for text in filter(None, (walk(grammar, rng) for _ in range(5))):
                assert is_valid(schema, parsed(text)), (schema, text)
                finished += 1
    assert finished > 800


def test_no_invalid_value_is_allowed_and_hardly_a_valid_one_is_missed():
    verdicts = Counter()
    for rng in seeded(400):
        schema = random_schema(rng, 2)
        if (grammar := compiled(schema, any_order=True)) is None:
            continue
        for value in (random_value(rng) for _ in range(20)):
            valid = is_valid(schema, value)
            allowed = grammar is not NOTHING and allows(grammar, dumps(value))
            assert valid or not allowed, (schema, value)
            verdicts[valid, allowed] += 1
    # The misses are the objects whose validity hangs on undeclared keys being distinct.
    assert verdicts[True, False] < verdicts[True, True] / 300
    assert min(verdicts[True, True], verdicts[False, False]) > 1500


def test_a_lenient_grammar_differs_only_where_it_lists_a_keyword():
    listed = 0
    for rng in seeded(200):
        schema = {
            rng.choice(["not", "items"]): {"uniqueItems": True, "items": random_schema(rng, 1)}
        }
        if (lenient := compiled(schema, lenient=True, any_order=True)) is None:
            continue
        strict = compiled(schema, any_order=True)
        assert (strict is None) == bool(lenient.unenforced), schema
        assert strict in (None, lenient)
        listed += strict is None
        for value in ([1, 1], [1, 2], [[1, 2]], ["a", "a"], [["a"], []]):
            if is_valid(schema, value):
                assert allows(lenient, dumps(value)), (schema, value)
    assert listed > 50


JUNK = [
    None,
    True,
    -1,
    2.5,
    1e400,
    10**400,
    "",
    "#",
    "#/x",
    "[",
    "\ud800",
    [],
    [[]],
    [1],
    {},
    {1: 2},
]
KEYWORDS = sorted(ASSERTIONS[UNDECLARED] | {"$id", "id", "$schema", "$anchor", "$dynamicAnchor"})


def damage(rng, node):
    while isinstance(node, dict | list) and node:
        key = rng.choice(list(node) if isinstance(node, dict) else range(len(node)))
        if rng.random() < 0.5 and isinstance(node[key], dict | list):
            node = node[key]
            continue
        if isinstance(node, dict) and rng.random() < 0.3:
            key = rng.choice(KEYWORDS)
        node[key] = rng.choice([*JUNK, object(), b"x", {"a"}])
        return


def test_a_damaged_schema_raises_only_our_own_errors():
    outcomes = Counter()
    for rng in seeded(1200):
        schema = {"allOf": [random_schema(rng, 1)], "properties": {"a": random_schema(rng, 1)}}
        damage(rng, schema)
        try:
            json_schema(schema, lenient=rng.random() < 0.5)
            outcomes["built"] += 1
        except GrammarError:
            outcomes["refused"] += 1
    assert min(outcomes["built"], outcomes["refused"]) > 100
