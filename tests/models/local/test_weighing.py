"""A local model with known probabilities: what it means gets through, and is measured."""

import math
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from agentgrammar import Agent, ModelSettings, OutputTruncated
from agentgrammar.dialects import named_dialect
from agentgrammar.messages import UserMessage
from agentgrammar.tools import tool
from agentgrammar.turns import Request, prepare
from tests.models.believer import believing
from tests.scripts import call


@tool
def book(city: Literal["Oslo", "Oslob", "Rome"], nights: Annotated[int, Field(le=20)] = 1): ...


async def reply_of(model, answer=str, **settings):
    request = Request(
        [UserMessage("Go.")], tools=[book.spec], answer=answer, settings=ModelSettings(**settings)
    )
    return await (await prepare(model, request)).reply()


@pytest.mark.parametrize(
    "arguments", [{"city": "Osaka"}, {"city": "Romeo"}, {"city": "Rome", "nights": 75}]
)
async def test_a_forbidden_value_is_written_out_and_refused_even_in_a_close_call(arguments):
    beliefs = {call("book", **arguments): 0.51, call("book", city="Rome", nights=7): 0.49}
    with believing(beliefs) as model:
        reply = await reply_of(model)
    [one] = reply.overruled
    assert (reply.calls, one.written.strip('"')) == ((), str(arguments[one.path]))


async def test_when_sampling_a_stray_draw_is_masked_but_a_meant_value_is_not():
    async def overruled(chance):
        beliefs = {call("book", city="Rome"): 1 - chance, call("book", city="Bern"): chance}
        with believing(beliefs) as model:
            replies = [await reply_of(model, temperature=1, seed=seed) for seed in range(12)]
        return sum(bool(reply.overruled) for reply in replies)

    assert await overruled(0.4) == 0
    assert await overruled(0.99) >= 11


@pytest.mark.parametrize("dialect", ["hermes", "qwen3_coder", "gemma4", "lfm2"])
async def test_each_argument_has_its_probability_and_on_request_each_option(dialect):
    def turn(city, nights):
        return named_dialect(dialect).calls.write([("book", {"city": city, "nights": nights})])

    beliefs = {turn("Oslo", 1): 0.3, turn("Oslo", 12): 0.2, turn("Oslob", 1): 0.1}
    with believing(beliefs | {turn("Rome", 1): 0.4}, dialect) as model:
        [plain], [scored] = [
            (await reply_of(model, score_options=asked)).calls for asked in (False, True)
        ]
    assert plain.confidence == pytest.approx({"city": 0.5, "nights": 0.6}, abs=1e-4)
    assert plain.options == {}
    expected = {"Oslo": 0.5, "Oslob": 0.1, "Rome": 0.4}
    assert scored.options == {"city": pytest.approx(expected, abs=1e-4)}


class Review(BaseModel):
    stars: list[int]
    mood: Literal["good", "bad"]


async def test_a_repair_of_shape_costs_no_confidence():
    beliefs = {'{"stars": [4], "mood": "bad"}': 0.1, "Well, it was bad.": 0.9}
    with believing(beliefs) as model:
        result = await Agent(model, output_type=Review).run("Go.")
    assert result.confidence == pytest.approx(dict.fromkeys(["", "stars", "stars.0", "mood"], 1))
    assert result.overruled == ()


@pytest.mark.parametrize("meant", ["great", "goodish", "bad"])
async def test_a_forced_choice_is_marked_wherever_the_mask_bites(meant):
    answer = '{"stars": [], "mood": "%s"}'
    with believing({answer % meant: 0.9, answer % "good": 0.1}) as model:
        result = await Agent(model, output_type=Review).run("Go.")
    assert [(one.path, one.forced) for one in result.overruled] == [("mood", True)] * (
        meant != "bad"
    )
    assert math.isclose(result.confidence["mood"], 0.9 if meant == "bad" else 0.1, rel_tol=1e-4)


async def test_another_letter_case_is_no_other_choice():
    with believing({'"Good"': 0.9, '"good"': 0.1}) as model:
        result = await Agent(model, output_type=Literal["good", "bad"]).run("Go.")
    assert (result.output, result.overruled) == ("good", ())


@pytest.mark.parametrize("output_type", [str, int])
async def test_an_answer_whose_next_token_would_be_the_stop_is_finished(output_type):
    with believing({"1234": 1}) as model:
        agent = Agent(model, output_type=output_type)
        result = await agent.run("Go.", model_settings=ModelSettings(max_tokens=4))
        assert (str(result.output), result.usage.output_tokens) == ("1234", 4)
        with pytest.raises(OutputTruncated):
            await agent.run("Go.", model_settings=ModelSettings(max_tokens=3))
