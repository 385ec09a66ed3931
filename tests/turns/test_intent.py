"""A protocol, or a typed answer, doesn't change which calls a local model makes."""

from dataclasses import replace
from typing import Annotated, Literal

import pytest

from agentgrammar import Agent, ModelSettings, UserError, tool
from agentgrammar.dialects.families.hermes import HERMES
from agentgrammar.engine import Vocabulary
from agentgrammar.messages import UserMessage
from agentgrammar.models import Model, Stop, TokenChunk
from agentgrammar.protocols import Answer, ReAct, Tag, ThinkThenAct, ToolCall, protocol
from agentgrammar.protocols.actions import answer_in
from agentgrammar.protocols.compiled import CompiledProtocol
from agentgrammar.turns import Request, prepare
from agentgrammar.turns.intent import MAX_TRIAL_TOKENS
from tests.models.believer import believing
from tests.scripts import array_of_calls, call, tokenizer_with

OSLO, ROME = call("weather", city="Oslo"), call("weather", city="Rome")
CALL_OR_ANSWER = {array_of_calls(("weather", {"city": "Oslo"})): 0.9, "true": 0.1}


def weather(city: Literal["Oslo", "Rome"]) -> str:
    return f"Rain in {city}."


def swayed_by(section, calling, answering):
    """A model that ignores its protocol, and goes wrong if it sees one of its sections."""

    def beliefs(prompt):
        is_done, is_told = "Rain in" in prompt, "Write every reply" in prompt
        if is_told or section in prompt:
            wrong = calling + ROME if is_done else answering + "Sunny, I guess."
            return {ROME: 0.7, section + wrong: 0.1, section + calling + ROME: 0.05} | {
                section + answering + "Sunny, I guess.": 0.05
            }
        return {"It rains.": 0.9, " It rains.": 0.1} if is_done else {OSLO: 0.8, ROME: 0.2}

    return beliefs


async def test_a_model_that_ignores_its_protocol_writes_it_and_acts_as_it_would_without():
    with believing(swayed_by("Thought: Hm.\n", "Action: ", "Final Answer: ")) as model:
        model.template.knows_tools = True
        agent = Agent(model, tools=[weather], protocol=ReAct)
        result = await agent.run("Go.", model_settings=ModelSettings(score_options=True))
    first, last = result.turns
    assert (first.thought, first.action.args.city) == ("Hm.", "Oslo")
    assert first.action.options == {"city": pytest.approx({"Oslo": 0.8, "Rome": 0.2}, abs=1e-3)}
    assert (last.thought, result.output) == ("Hm.", "It rains.")


@protocol
class Noted:
    note: Annotated[str, Tag("<note>", "</note>")]
    action: ToolCall | Answer


@protocol
class OnALine:
    note: Annotated[str, Tag("Note: ", "\n")]
    action: ToolCall | Answer


@protocol
class Closed:
    note: Annotated[str, Tag("<note>", "</note>")]
    action: ToolCall | Annotated[Answer, Tag("<answer>", "</answer>")]


@protocol
class Followed:
    note: Annotated[str, Tag("<note>", "</note>")]
    action: ToolCall | Answer
    mood: Annotated[str, Tag("<mood>", "</mood>")]


@pytest.mark.parametrize(
    ("declared", "section"),
    [(ThinkThenAct, "<think>Hm.</think>"), (Noted, "<note>Hm.</note>"), (OnALine, "Note: Hm.\n")],
)
async def test_an_action_with_no_tag_starts_where_the_section_ends_in_each_run(declared, section):
    with believing(swayed_by(section, "", ""), replace(HERMES, thinking="never")) as model:
        model.template.knows_tools = True
        agent = Agent(model, tools=[weather], protocol=declared)
        first = await agent.run("Go.")
        second = await agent.run("And now?", message_history=first.all_messages())
    assert first.all_messages()[2].content == "Rain in Oslo."
    assert first.output == second.output == "It rains."


async def test_a_token_that_closes_a_section_and_starts_the_answer_is_cut_in_two():
    class Straddling(Model):
        weighs_values = True

        async def generate(self, prompt, grammar, sampling):
            text = "<note>Hm.</note>.Sun" if "Write every reply" in prompt.text else "It rains."
            if sampling.max_tokens == MAX_TRIAL_TOKENS:
                text = "Well, who knows?"
            for token in tokenizer.encode(text):
                yield TokenChunk(token)
            yield Stop("stop")

    tokenizer = tokenizer_with("qwen2_5")
    assert tokenizer.tokenize("</note>.Sun")[-2] == ">."
    model = Straddling(tokenizer, generation_config={})
    model.vocabulary = Vocabulary.from_tokenizer(tokenizer)
    result = await Agent(model, tools=[weather], protocol=Noted).run("Go.")
    assert (result.turns[0].note, result.output) == ("Hm.", "It rains.")


@pytest.mark.parametrize(
    ("declared", "turn"),
    [
        (Closed, "<note>Hm.</note><answer>Wet.</answer>"),
        (Followed, "<note>Hm.</note>Wet.<mood>Sure.</mood>"),
    ],
)
async def test_a_model_knows_of_what_must_follow_its_answer(declared, turn):
    def beliefs(prompt):
        return {ROME: 0.9, turn: 0.1} if "Write every reply" in prompt else {"Dry, I think.": 1}

    with believing(beliefs, replace(HERMES, thinking="never")) as model:
        model.template.knows_tools = True
        result = await Agent(model, tools=[weather], protocol=declared).run("Go.")
    assert result.output == "Wet."
    assert answer_in(turn, CompiledProtocol(declared, str).root) == "Wet."


@pytest.mark.parametrize(
    ("declared", "calling", "answering"),
    [
        (ThinkThenAct, "<think>South.</think>", "<think>Done.</think>"),
        (ReAct, "Thought: South.\nAction: ", "Thought: Done.\nFinal Answer: "),
    ],
)
async def test_a_model_that_follows_its_protocol_acts_on_its_own_sections(
    declared, calling, answering
):
    def beliefs(prompt):
        if "Write every reply" not in prompt:
            return {OSLO: 1}
        return {answering + "Wet." if "Rain in" in prompt else calling + ROME: 1}

    with believing(beliefs) as model:
        result = await Agent(model, tools=[weather], protocol=declared).run("Go.")
    assert (result.all_messages()[2].content, result.output) == ("Rain in Rome.", "Wet.")


async def test_a_model_that_starts_a_protocol_and_stops_half_way_does_not_follow_it():
    def beliefs(prompt):
        if "Write every reply" in prompt:
            return {"Thought: Which city?": 0.9, "Thought: Which city?\nAction: " + ROME: 0.1}
        return {OSLO: 1}

    with believing(beliefs) as model:
        request = Request([UserMessage("Go.")], tools=[tool(weather).spec], protocol=ReAct)
        reply = await (await prepare(model, request)).reply()
    assert reply.calls[0].args.city == "Oslo"


async def test_prose_is_followed_by_the_typed_answer_and_not_by_a_call():
    def beliefs(prompt):
        return CALL_OR_ANSWER if "It is wet." in prompt else {"It is wet.": 1}

    with believing(beliefs, "smollm") as model:
        model.template.knows_tools = True
        result = await Agent(model, tools=[weather], output_type=bool).run("Go.")
    assert (result.output, result.usage.tool_calls) == (True, 0)


async def test_wrapping_up_rules_out_calls():
    with believing(CALL_OR_ANSWER, "smollm") as model:
        tools = [tool(weather).spec]
        request = Request([UserMessage("Go.")], tools=tools, answer=bool, wrap_up=True)
        turn = await prepare(model, request)
        assert "weather" in turn.prompt.text
        assert (await turn.reply()).answer.value is True
    with pytest.raises(UserError, match="wrap_up"):
        Request([], tools=tools, wrap_up=True, settings=ModelSettings(tool_choice="required"))
