import json
from typing import Annotated

import pytest

from agentgrammar import Choices
from agentgrammar.errors import LimitError
from agentgrammar.grammar import json_schema
from agentgrammar.grammar.nodes import descendants
from agentgrammar.grammar.schema import frontend
from agentgrammar.grammar.schema.limits import MAX_SCHEMA_BYTES, MAX_SCHEMA_DEPTH, TrustedEnum
from tests.grammar.schema.harness import allows, dumps


def nested(depth, wrap, core=True):
    for _ in range(depth):
        core = wrap(core)
    return core


def chained(length, wrap):
    links = {str(i): wrap({"$ref": f"#/$defs/{i + 1}"}) for i in range(length)}
    return {"$ref": "#/$defs/0", "$defs": links | {str(length): {"type": "null"}}}


def either_key(i):
    return {"anyOf": [{"required": [f"a{i}"]}, {"required": [f"b{i}"]}]}


HOSTILE = {
    "100,000 deep": (lambda: nested(100_000, lambda s: {"items": s}), "DEPTH"),
    "100,000 deep, as text": (lambda: '{"not":' * 100_000 + "{}" + "}" * 100_000, "DEPTH"),
    "just too deep": (
        lambda: nested(MAX_SCHEMA_DEPTH + 1, lambda s: {"items": s}, {"minimum": 0}),
        "DEPTH",
    ),
    "deep in place": (lambda: nested(200, lambda s: {"allOf": [s]}), "DEPTH"),
    "a deep constant": (lambda: {"const": nested(200, lambda s: [s])}, "DEPTH"),
    "a chain of references": (lambda: chained(2000, lambda ref: ref), "DEPTH"),
    "a chain of objects": (lambda: chained(2000, lambda ref: {"properties": {"a": ref}}), "DEPTH"),
    "an empty cycle": (lambda: {"$ref": "#"}, "DEPTH"),
    "an empty cycle in a union": (lambda: {"anyOf": [{"$ref": "#"}, {"type": "null"}]}, "DEPTH"),
    "allOf of 30 anyOfs": (lambda: {"allOf": list(map(either_key, range(30)))}, "CASES"),
    "a constant that doubles": (lambda: {"const": nested(60, lambda s: [s, s])}, "WORK"),
    "a vast count": (lambda: {"contains": {"const": 1}, "minContains": 10**9}, "WORK"),
    "many patterns": (
        lambda: {"anyOf": [{"pattern": f"^(a|b)*a(a|b){{9}}{i}$"} for i in range(2000)]},
        "WORK",
    ),
    "too large": (lambda: {"description": "x" * MAX_SCHEMA_BYTES}, "BYTES"),
}


@pytest.mark.parametrize("name", HOSTILE)
def test_a_hostile_schema_meets_a_named_limit(name):
    make, limit = HOSTILE[name]
    with pytest.raises(LimitError, match=f"MAX_SCHEMA_{limit}"):
        json_schema(make())
    assert allows(json_schema({"items": {"type": "null"}}), "[null]")


def test_the_greatest_depth_works():
    schema = nested(MAX_SCHEMA_DEPTH, lambda s: {"type": "array", "items": s}, {"type": "null"})
    grammar = json_schema(schema)
    assert allows(grammar, dumps(nested(MAX_SCHEMA_DEPTH, lambda s: [s], None)))
    assert not allows(grammar, dumps(nested(MAX_SCHEMA_DEPTH - 1, lambda s: [s], None)))


def test_a_subschema_that_is_shared_is_built_once():
    schema = nested(60, lambda s: {"properties": {"a": s, "b": s}}, {"type": "null"})
    assert allows(json_schema(schema), '{"a": {"b": 1}}')


def test_a_pattern_past_a_limit_is_named_and_can_be_relaxed():
    schema = {"type": "string", "pattern": "^(ab|c){1,30000}d$", "format": "uri-reference"}
    with pytest.raises(LimitError, match=r"#/pattern: .*MAX_AUTOMATON"):
        json_schema(schema)
    assert [gap.path for gap in json_schema(schema, lenient=True).unenforced] == ["#/pattern"]


@pytest.mark.parametrize("keyword", ["maxLength", "maxItems", "maxProperties"])
def test_a_large_bound_makes_no_larger_a_grammar(keyword):
    small, large, vast = (json_schema({keyword: bound}) for bound in (5, 250_000, 10**12))
    assert len({len(list(descendants(grammar))) for grammar in (small, large, vast)}) == 1


def test_long_unions_take_linear_work():
    titled = json_schema({"oneOf": [{"const": i, "title": str(i)} for i in range(2000)]})
    assert [allows(titled, text) for text in ("1999", "2000")] == [True, False]
    kinds = [{"properties": {"kind": {"const": f"k{i}"}}, "required": ["kind"]} for i in range(500)]
    tagged = json_schema({"type": "object", "oneOf": kinds})
    assert [allows(tagged, dumps({"kind": kind})) for kind in ("k499", "k500")] == [True, False]


def test_the_memo_stays_within_its_size(monkeypatch):
    memo = frontend.Memo(50_000)
    monkeypatch.setattr(frontend, "_MEMO", memo)
    for number in range(300):
        json_schema(json.loads(f'{{"const": {number}}}'))
    assert 0 < len(memo.entries) < 300
    assert sum(size for _, size in memo.entries.values()) <= 50_000


def test_only_a_strangers_enum_counts_against_the_limits():
    names = [f"{number:0>200}" for number in range(MAX_SCHEMA_BYTES // 190)]
    with pytest.raises(LimitError, match="MAX_SCHEMA_BYTES"):
        json_schema({"enum": names})
    with pytest.raises(LimitError, match=r"MAX_SCHEMA_WORK.*long enum"):
        json_schema({"enum": names[: len(names) // 2]})
    grammar = json_schema(Annotated[str, Choices(names)])
    assert [allows(grammar, dumps(name)) for name in (names[-1], "0")] == [True, False]


@pytest.mark.parametrize("name", ["too large", "a vast count"])
def test_a_trusted_enum_lifts_no_limit_from_the_rest_of_its_schema(name):
    make, limit = HOSTILE[name]
    with pytest.raises(LimitError, match=f"MAX_SCHEMA_{limit}"):
        json_schema({"anyOf": [{"enum": TrustedEnum("abc")}, make()]})
