"""Types whose strings Pydantic's own schema leaves open, in `json_schema`, tools and answers."""

from decimal import Decimal
from typing import Annotated

import pytest
from pydantic import UUID1, UUID4, Field, IPvAnyAddress, NaiveDatetime, TypeAdapter

from agentgrammar import Agent, ModelError, tool
from agentgrammar.grammar import json_schema
from agentgrammar.models import ScriptedModel
from tests.grammar.schema.harness import allows, dumps
from tests.scripts import call

V1, V4 = "c232ab00-9414-11ec-b3c8-9f6bdeced846", "919108F7-52D1-4320-9BAC-F847DB4148A8"

CASES = [
    (Decimal, [1.5, "12.50", "-3", "1e-7", ".5"], ["", "junk", "1,5", "1.5\n", "NaN", "."]),
    (Annotated[Decimal, Field(allow_inf_nan=True)], ["NaN", "-Infinity", "2"], ["junk"]),
    (UUID1, [V1], [V4, "junk"]),
    (UUID4 | None, [V4, None], [V1, V4.replace("9BAC", "1BAC"), V4 + "0"]),
    (dict[UUID4, int], [{V4: 1}], [{V1: 1}, {"junk": 1}, {V4: "one"}]),
    (dict[int, bool], [{"0": True, "-12": False}, {}], [{"one": True}, {"": True}, {"1": 1}]),
    (dict[Annotated[str, Field(pattern="^a")], int], [{"ab": 1}], [{"b": 1}, {"a": "one"}]),
    (list[IPvAnyAddress], [["192.0.2.1", "2001:db8::1"]], [["192.0.2.256"], ["junk"]]),
    (NaiveDatetime, ["2024-02-29T12:00:00"], ["2024-02-29T12:00:00Z", "2023-02-29T12:00:00"]),
]


@pytest.mark.parametrize(("type_", "good", "bad"), CASES)
def test_a_types_grammar_allows_only_what_validates(type_, good, bad):
    grammar = json_schema(type_)
    assert [value for value in good + bad if allows(grammar, dumps(value))] == good
    for value in good:
        TypeAdapter(type_).validate_json(dumps(value))


@pytest.mark.parametrize(("type_", "good", "bad"), CASES)
def test_tools_and_answers_are_held_to_it_but_show_pydantics_schema(type_, good, bad):
    @tool
    def take(value: type_) -> str:
        return "taken"

    def run(*turns):
        return Agent(ScriptedModel(turns), tools=[take], output_type=list[type_]).run_sync("Go.")

    assert run(call("take", value=good[0]), dumps(good)).all_messages()[2].content == "taken"
    for junk in (call("take", value=bad[0]), dumps(bad[:1])):
        with pytest.raises(ModelError, match="grammar"):
            run(junk)
    if type_ is not NaiveDatetime:  # for which that asks for an offset
        assert take.parameters["properties"]["value"] == TypeAdapter(type_).json_schema()


@pytest.mark.parametrize("name", ["uuid4", "ipvanyaddress", "iso-date-time", "url"])
def test_in_a_raw_schema_such_a_format_is_an_annotation(name):
    assert allows(json_schema({"type": "string", "format": name}), '"junk"')
