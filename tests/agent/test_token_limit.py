"""What becomes of an answer that meets `max_tokens`."""

from datetime import date
from typing import Annotated, Any, Literal

import pytest
from pydantic import BaseModel, Field, TypeAdapter

from agentgrammar import Agent, ModelSettings, OutputTruncated, UserError, messages
from agentgrammar.events import OutputDelta
from agentgrammar.models import ScriptedModel, Stop, TextChunk
from agentgrammar.protocols import Answer, Tag
from tests.models.test_contract import Replay
from tests.scripts import call, events_of, only

CLOSE = ModelSettings(close_answer=True)


class Halt(BaseModel):
    city: str
    day: date


class Trip(BaseModel):
    title: Annotated[str, Field(min_length=5, max_length=300)]
    extra: dict[str, Any] = {}
    stops: Annotated[list[Halt], Field(min_length=2, max_length=50)]
    note: str = ""
    mode: Literal["bus", "aeroplane"]


class Tagged(BaseModel):
    answer: Annotated[Answer, Tag("<a>", "</a>")]


def cut_off(text, **options):
    return Agent(Replay(TextChunk(text, 5), Stop("length")), **options)


@pytest.mark.parametrize(
    ("text", "options", "output"),
    [
        ("[1, 2]", {"output_type": list[int]}, [1, 2]),
        ("true", {"output_type": bool}, True),
        ("<a>Yes.</a>", {"protocol": Tagged}, "Yes."),
    ],
)
def test_an_answer_that_lacks_only_its_stop_token_is_finished(text, options, output):
    result = cut_off(text, **options).run_sync("Go.")
    assert (result.output, result.cuts) == (output, [()])


@pytest.mark.parametrize(
    ("text", "output_type", "partial"),
    [("Once upon", str, "Once upon"), ("12", int, 12), ('["a", "b', list[str], ["a", "b"])],
)
def test_an_answer_that_could_go_on_is_truncated_and_the_error_has_it(text, output_type, partial):
    with pytest.raises(OutputTruncated) as caught:
        cut_off(text, output_type=output_type).run_sync("Go.")
    error = caught.value
    assert (error.partial, error.usage.output_tokens, error.usage.turns) == (partial, 5, 1)


def test_a_run_goes_on_from_saved_messages_by_taking_the_turn_again():
    agent = Agent(ScriptedModel(["Once upon a time."] * 2))
    with pytest.raises(OutputTruncated) as caught:
        agent.run_sync("Go.", model_settings=ModelSettings(max_tokens=2))
    saved = messages.from_json(messages.to_json(caught.value.messages))
    done = agent.run_sync(message_history=saved).all_messages()
    assert [message.content for message in done] == ["Go.", "Once upon a time."]
    assert "truncated" not in messages.to_json(done)
    with pytest.raises(UserError, match="needs a prompt"):
        agent.run_sync(message_history=done)


@pytest.mark.parametrize(
    ("text", "options", "ending"),
    [
        ('[["a", "b', {"output_type": list[list[str]]}, '"]]'),
        ("[1, ", {"output_type": list[int]}, "0]"),
        ('{"a": {"b": [tr', {"output_type": dict[str, Any]}, "ue]}}"),
        ("<a>[1", {"output_type": list[int], "protocol": Tagged}, "]"),
        (
            '{"title": "Ro',
            {"output_type": Trip},
            '000","stops":[{"city":"","day":"0001-01-01"},{"city":"","day":"0001-01-01"}],'
            '"mode":"bus"}',
        ),
    ],
)
async def test_on_request_an_answer_gets_its_shortest_ending_and_is_marked(text, options, ending):
    events = await events_of(cut_off(text, **options), model_settings=CLOSE)
    written = "".join(event.text for event in only(OutputDelta, events))
    assert written == text.removeprefix("<a>") + ending
    result = events[-1].result
    assert result.output == TypeAdapter(options["output_type"]).validate_json(written)
    assert (result.cuts, result.usage.output_tokens) == ([("answer",)], 5)


def test_an_answer_can_be_closed_wherever_it_is_cut():
    stops = [Halt(city='Å "x"', day=date(2030, 2, 28))] * 3
    trip = Trip(title="North", extra={"a": [1.5, {"b": None}]}, stops=stops, mode="aeroplane")
    text = trip.model_dump_json(indent=1).encode()
    for end in range(1, len(text), 7):
        result = cut_off(text[:end], output_type=Trip).run_sync("Go.", model_settings=CLOSE)
        assert result.all_messages()[-1].content.encode().startswith(text[:end])


@pytest.mark.parametrize(("text", "protocol"), [("Once up", None), ("<a>Once up", Tagged)])
def test_text_is_closed_too(text, protocol):
    result = cut_off(text, protocol=protocol).run_sync("Go.", model_settings=CLOSE)
    assert (result.output, result.cuts) == ("Once up", [("answer",)])


@pytest.mark.parametrize("text", ["Sure. " + call("pay", euros=1200)[:-17], "<think>Hm"])
def test_a_call_is_never_closed_nor_is_thinking(text):
    def pay(euros: int) -> None:
        raise AssertionError("it ran")

    agent = Agent(ScriptedModel([text]), tools=[pay], model_settings=CLOSE)
    with pytest.raises(OutputTruncated) as caught:
        agent.run_sync("Go.")
    assert caught.value.partial is None
