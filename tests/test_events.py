"""Events as values: their tags, their JSON, and their partial parses."""

import dataclasses
import json
import re
import tracemalloc
from datetime import date
from typing import get_args

import pytest
from pydantic import BaseModel

from agentgrammar import Agent
from agentgrammar.events import Event, OutputDelta, TextDelta, ToolCallDelta, ToolResult
from agentgrammar.models import ScriptedModel
from tests.scripts import call, events_of, only


class Trip(BaseModel):
    city: str
    day: date


def book(trip: Trip) -> Trip:
    return trip


TRIP = {"city": "Oslo", "day": "2031-05-17"}
SCRIPT = ["<think>Hm.</think>" + call("book", trip=TRIP), json.dumps(TRIP)]


@pytest.mark.parametrize("kind", get_args(Event))
def test_the_type_is_the_class_name_in_snake_case(kind):
    [tag] = [field.default for field in dataclasses.fields(kind) if field.name == "type"]
    assert tag == re.sub("(?<!^)([A-Z])", r"_\1", kind.__name__).lower()


def test_events_are_frozen():
    with pytest.raises(dataclasses.FrozenInstanceError):
        TextDelta("a").text = "b"


async def test_json_writes_values_by_their_run_time_type():
    events = await events_of(Agent(ScriptedModel(SCRIPT), tools=[book], output_type=Trip))
    written = {event.type: json.loads(event.to_json()) for event in events}
    assert all(payload["type"] == tag for tag, payload in written.items())
    assert written["tool_call"]["args"] == {"trip": TRIP}
    assert written["tool_result"]["content"] == TRIP
    assert written["tool_call_delta"].keys() == {"type", "tool_call_id", "args_delta"}
    assert written["turn_end"]["turn"]["answer"] == {"value": TRIP}
    usage = dataclasses.asdict(events[-1].result.usage)
    assert written["run_end"] == {"type": "run_end", "output": TRIP, "usage": usage}


async def test_a_result_with_a_lone_surrogate_can_still_be_written():
    def listing() -> str:
        return "a\udcff"

    events = await events_of(Agent(ScriptedModel([call("listing"), ""]), tools=[listing]))
    assert json.loads(only(ToolResult, events)[0].to_json())["content"] == "a\\udcff"


async def test_a_partial_value_is_as_of_its_own_delta_whenever_it_is_read():
    agent = Agent(ScriptedModel(SCRIPT, chunk_size=1), tools=[book], output_type=Trip)
    events = await events_of(agent)
    arguments = [event.partial_args for event in only(ToolCallDelta, events)]
    assert arguments[0] == {}
    assert {"trip": {"city": "Os"}} in arguments
    assert arguments[-1] == {"trip": TRIP}
    answers = [event.partial for event in only(OutputDelta, events)]
    assert {"city": "Oslo", "day": "2031"} in answers
    assert answers[-1] == TRIP


async def test_streaming_a_long_argument_copies_it_a_bounded_number_of_times():
    def store(text: str) -> int:
        return len(text)

    async def memory_for(size):
        model = ScriptedModel([call("store", text="é" * size), ""], chunk_size=256)
        tracemalloc.start()
        try:
            events = await events_of(Agent(model, tools=[store]))
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
        assert only(ToolCallDelta, events)[-1].partial_args == {"text": "é" * size}
        return peak

    await memory_for(1)
    assert await memory_for(200_000) < 5 * await memory_for(50_000)


async def test_a_half_written_keyword_has_no_partial_value():
    events = await events_of(Agent(ScriptedModel(["true"], chunk_size=2), output_type=bool))
    assert [event.partial for event in only(OutputDelta, events)] == [None, True]
