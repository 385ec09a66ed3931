import copy
import datetime
import enum
import json
import uuid
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, TypeVar

import pytest
from pydantic import AnyUrl, BaseModel, Field, HttpUrl, IPvAnyAddress, PositiveFloat, TypeAdapter

from agentgrammar.errors import GrammarError, UnsupportedSchemaError
from agentgrammar.grammar import json_schema, sequence
from agentgrammar.grammar.nodes import descendants
from agentgrammar.grammar.schema.frontend import schema_grammar
from tests.grammar.sampling import seeded
from tests.grammar.schema.harness import allows, walk

T = TypeVar("T")


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: Annotated[int, Field(ge=1, le=9)] = 9


class Dog(BaseModel):
    kind: Literal["dog"]
    tag_id: str = Field(alias="tagId", pattern=r"^[A-Z]{2}\d+$", max_length=6)


class Page(BaseModel, Generic[T]):
    items: list[T]
    next: "Page[T] | None" = None


PYDANTIC_TYPES = [
    (bool | None, None, "0"),
    (PositiveFloat, 1e-9, "0.0"),
    (Annotated[str, Field(min_length=1, max_length=2)], "🦊é", '"abc"'),
    (Colour, Colour.RED, '"green"'),
    (Literal[1, "one", None], 1, "true"),
    (tuple[int, str], (1, "a"), "[1]"),
    (dict[Colour, int], {Colour.BLUE: 1, Colour.RED: 2}, '{"green": 1}'),
    (dict[str, Any], {"a": [{}]}, "[]"),
    (set[Colour], {Colour.RED}, '["red", "red"]'),
    (Decimal, Decimal("-12.50"), "true"),
    (Annotated[Decimal, Field(ge=0)], Decimal("1.5"), "-1"),
    (datetime.date, datetime.date(2024, 2, 29), '"2023-02-29"'),
    (datetime.datetime, datetime.datetime(2030, 1, 2, tzinfo=datetime.UTC), '"2030-01-02T03"'),
    (datetime.timedelta, datetime.timedelta(days=2, hours=3), '"2 moons"'),
    (uuid.UUID, uuid.UUID(int=7), '"7"'),
    (AnyUrl, AnyUrl("ftp://example.org/a"), '"no scheme"'),
    (HttpUrl, HttpUrl("https://example.org/?q=1"), '""'),
    (IPvAnyAddress, TypeAdapter(IPvAnyAddress).validate_python("::1"), "1"),
    (Path, Path("a/b"), "null"),
    (
        Annotated[Cat | Dog, Field(discriminator="kind")],
        Dog(kind="dog", tagId="AB1"),
        '{"kind": "cow"}',
    ),
    (Page[Cat], Page[Cat](items=[], next={"items": [{"kind": "cat"}]}), '{"items": [1]}'),
]


@pytest.mark.parametrize(("annotation", "value", "invalid"), PYDANTIC_TYPES)
def test_a_type_allows_what_pydantic_writes_for_it(annotation, value, invalid):
    grammar = json_schema(annotation)
    assert allows(grammar, TypeAdapter(annotation).dump_json(value, by_alias=True))
    assert not allows(grammar, invalid)


@pytest.mark.parametrize(
    "annotation", [Page[Cat | Dog], set[Colour], PositiveFloat, datetime.datetime, uuid.UUID]
)
def test_pydantic_accepts_every_walk(annotation):
    grammar, adapter = json_schema(annotation, whitespace="compact"), TypeAdapter(annotation)
    texts = [text for rng in seeded(15) if (text := walk(grammar, rng, 500))]
    assert texts
    for text in texts:
        adapter.validate_json(text)


def test_what_cannot_be_enforced_is_refused_or_listed_by_path():
    schema = {
        "type": "object",
        "properties": {
            "a/b": {"type": "array", "items": {"type": "string"}, "uniqueItems": True},
            "twice": {"type": "string", "pattern": r"(a)\1", "maxLength": 3},
            "far": {"$ref": "https://example.org/far.json", "type": "null"},
        },
    }
    with pytest.raises(UnsupportedSchemaError) as refusal:
        json_schema(schema)
    assert refusal.value.path == "#/properties/a~1b/uniqueItems"

    grammar = json_schema(schema, lenient=True)
    paths = ["#/properties/a~1b/uniqueItems", "#/properties/twice/pattern", "#/properties/far/$ref"]
    assert [gap.path for gap in sequence("x", grammar).unenforced] == paths
    assert allows(grammar, '{"a/b": ["x", "x"], "twice": "zz", "far": null}')
    for text in ('{"a/b": [1]}', '{"twice": "long"}', '{"far": 1}'):
        assert not allows(grammar, text)


def test_a_keyword_that_no_value_reaches_is_no_reason_to_refuse():
    schema = {"type": "integer", "uniqueItems": True, "$defs": {"x": {"$ref": "other.json"}}}
    assert json_schema(schema) == json_schema(int)


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ({"type": "int"}, "#/type: 'int' isn't one of"),
        ({"properties": {"a": {"required": True}}}, "#/properties/a/required: expected an array"),
        ({"properties": {"a": "string"}}, "#/properties: expected a schema .* for 'a'"),
        ({"items": {"minLength": -1}}, "#/items/minLength: must be a whole number"),
        ({"multipleOf": 0}, "#/multipleOf: must be above 0"),
        ({"maximum": float("nan")}, "#/maximum: expected a finite number"),
        ({"$ref": "#/$defs/gone"}, "points to nothing"),
        ({"enum": ["\ud800"]}, "lone surrogate"),
        ({"type": "string", "minLength": 3, "maxLength": 2}, "no value satisfies"),
        (False, "no value satisfies"),
        ("{'type': 'string'}", "isn't valid JSON"),
        ([{"type": "string"}], "a schema or a type"),
        (type("Opaque", (), {}), "a schema or a type"),
    ],
)
def test_a_bad_schema_gets_a_clear_error(schema, message):
    with pytest.raises(GrammarError, match=message):
        json_schema(schema, lenient=True)


@pytest.mark.parametrize(
    ("whitespace", "allowed"),
    [("flexible", [0, 1, 2, 3]), ("compact", [0]), (0, [0]), ("spaced", [1]), (1, [0, 1, 2])],
)
def test_whitespace_is_as_asked(whitespace, allowed):
    texts = [
        '{"a":[1,2]}',
        '{"a": [1, 2]}',
        '{ "a" :\t[\n1 ,\r2 ] }',
        '{"a":' + " " * 64 + "[]}",
        '{"a":' + " " * 65 + "[]}",
        '{"a":[' + " " * 65 + "]}",
        ' {"a":[]}',
        '{"a":[]}\n',
    ]
    grammar = json_schema({"properties": {"a": {"items": True}}}, whitespace=whitespace)
    assert [i for i, text in enumerate(texts) if allows(grammar, text)] == allowed


@pytest.mark.parametrize("whitespace", ["pretty", -1, True, None, []])
def test_unknown_whitespace_is_an_error(whitespace):
    with pytest.raises(GrammarError, match="whitespace"):
        json_schema(int, whitespace=whitespace)


def linked_list(name, **annotations):
    node = {"properties": {"next": {"$ref": f"#/$defs/{name}"}}, "type": "object", **annotations}
    return {"$ref": f"#/$defs/{name}", "$defs": {name: node}}


def test_annotations_and_definition_names_are_no_part_of_identity():
    assert json_schema(linked_list("A")) == json_schema(linked_list("B", title="b", default=id))
    inside = json_schema(
        {"type": "array", "items": {"$ref": "#/$defs/C"}, "$defs": linked_list("C")["$defs"]}
    )
    assert json_schema(linked_list("A")) in set(descendants(inside))


def test_order_and_the_type_of_a_constant_are_part_of_identity():
    assert json_schema({"const": 1}) != json_schema({"const": True})
    assert json_schema({"properties": {"a": {}, "b": {}}}) != json_schema(
        {"properties": {"b": {}, "a": {}}}
    )


def test_a_repeated_schema_is_remembered_and_a_changed_one_is_not():
    text = '{"type": "object", "properties": {"remembered": {"enum": ["a"]}}}'
    schema = json.loads(text)
    original = copy.deepcopy(schema)
    first = json_schema(schema)
    assert schema == original
    assert json_schema(schema) is first
    assert json_schema("\ufeff" + text) is first
    schema["properties"]["remembered"]["enum"].append("b")
    assert allows(json_schema(schema), '{"remembered": "b"}')
    assert not allows(first, '{"remembered": "b"}')


def test_a_closed_build_shuts_only_what_the_schema_leaves_unsaid():
    listed = {"properties": {"a": {}}, "required": ["r"], "patternProperties": {"^x": {}}}
    closed = schema_grammar(listed | {"prefixItems": [{}]}, closed=True)
    texts = ['{"a": 1, "r": 1, "x1": 1}', '{"r": 1, "b": 1}', "[1]", "[1, 2]"]
    assert [allows(closed, text) for text in texts] == [True, False, True, False]
    said = listed | {"additionalProperties": True, "prefixItems": [{}], "items": {}}
    assert all(allows(schema_grammar(said, closed=True), text) for text in texts)
