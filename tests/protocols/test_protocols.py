"""Declared protocols: what they let a model write, and the instances and events that come back."""

import json
from enum import Enum
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field, field_validator, model_validator

from agentgrammar import (
    Agent,
    AgentRunError,
    Choices,
    ModelError,
    ModelSettings,
    OutputTruncated,
    UsageLimits,
    UserError,
)
from agentgrammar.events import SectionDelta, TextDelta, ThinkingDelta, TurnEnd
from agentgrammar.messages import ToolMessage
from agentgrammar.models import ScriptedModel
from agentgrammar.protocols import Answer, ReAct, Tag, Think, ThinkThenAct, ToolCall, protocol
from tests.scripts import call, events_of, joined, only, tokenizer_with


def ping() -> str:
    return "pong"


PING = call("ping")


class Plan(BaseModel):
    steps: list[str]

    @field_validator("steps")
    @classmethod
    def _has_a_step(cls, steps):
        if not steps:
            raise ValueError("plan something")
        return steps


class PlanThenAct(BaseModel):
    thinking: Annotated[str, Think(max_tokens=8)]
    plan: Annotated[Plan, Tag("<plan>", "</plan>")] | None = Field(description="what you will do")
    action: Annotated[list[ToolCall], Field(min_length=1, max_length=3)] | Answer


def agent_for(protocol, *turns, output_type=str, settings=None, **options):
    return Agent(
        ScriptedModel(turns, **options),
        tools=[ping],
        protocol=protocol,
        output_type=output_type,
        model_settings=settings,
    )


def turns_of(protocol, *turns, limits=None, **options):
    return agent_for(protocol, *turns, **options).run_sync("Go.", usage_limits=limits).turns


def forbidden(turn=1):
    return pytest.raises(ModelError, match=f"the grammar forbids turn {turn}")


@pytest.mark.parametrize("chunk_size", [None, 1, 2, 3, 7])
@pytest.mark.parametrize("gap", ["", "\n", "\n\n"])
async def test_a_turn_streams_its_sections_and_comes_back_as_an_instance(gap, chunk_size):
    plan = '{"steps": ["é</plan>"]}'
    first = gap.join(["<think>\nHm 🦜\n</think>", f"<plan>{plan}</plan>", f"{PING}\n{PING}"])
    agent = agent_for(PlanThenAct, first, f"<think>So.</think>{gap}Done.\n", chunk_size=chunk_size)
    events = joined(await events_of(agent))
    assert events[:2] == [ThinkingDelta("Hm 🦜"), SectionDelta("plan", plan)]
    assert only(TextDelta, events) == [TextDelta("Done.\n")]
    assert events[-1].result.turns == [
        PlanThenAct(thinking="Hm 🦜", plan=Plan(steps=["é</plan>"]), action=only(ToolCall, events)),
        PlanThenAct(thinking="So.", plan=None, action=Answer(value="Done.\n")),
    ]
    assert f"<plan>{plan}</plan>\n<tool_call>" in agent.model.prompts[1]


def test_tools_and_a_typed_answer_share_a_turn():
    turns = ["<think></think>" + PING, '<think></think>\n\n{"steps": ["a"]}']
    assert turns_of(PlanThenAct, *turns, output_type=Plan)[1].action.value == Plan(steps=["a"])


@pytest.mark.parametrize(
    "text",
    [
        "No thinking.",
        '<think></think><plan>{"steps": 1}</plan>',
        "<think></think>" + "\n".join([PING] * 4),
        "<think></think>Prose, then " + PING,
        "<think></think>" + PING + "Done.",
        "<think></think>Too late for a <plan>",
        "<think></think>Or to <think>",
    ],
)
def test_the_grammar_forbids(text):
    with forbidden():
        turns_of(PlanThenAct, text)


def test_the_prompt_describes_the_protocol_and_the_answer():
    agent = agent_for(PlanThenAct, "<think></think>[1]", output_type=list[int], dialect="smollm")
    agent.run_sync("Go.")
    plan = json.dumps({"properties": {"steps": {"items": {"type": "string"}, "type": "array"}}})
    for words in (
        "1. your reasoning about what to do next between <think> and </think>, in at most 8 tokens",
        "2. plan (what you will do): optionally, between <plan> and </plan>, JSON",
        plan[:-1],
        "- 1 to 3 tool calls",
        'final answer as JSON that fits this schema:\n{"items": {"type": "integer"}',
    ):
        assert words in agent.model.prompts[0]


class Mood(Enum):
    GOOD = "good"
    BAD = "bad"


@protocol
class Form:
    note: Annotated[str, Tag("<note>", "</note>")]
    size: Annotated[Literal["big", "bigger"], Tag("<size>", "</size>")]
    mood: Annotated[Mood, Tag("Mood: ", "\n")]
    code: Annotated[str, Field(pattern=r"^[A-Z]{2}-\d+$"), Tag("[", "]")]
    table: Annotated[str, Choices(lambda ctx: ["users", "orders"], show=1), Tag("<t>", "</t>")]
    score: Annotated[int, Field(ge=1, le=5), Tag("<score>", "</score>")]
    answer: Annotated[Answer, Tag("<answer>", "</answer>")]


FORM = (
    "<note>\n <tool_call> \n</note><size>bigger</size>\nMood: bad\n[AB-12]<t>orders</t>"
    "<score>\n4\n</score><answer><note></answer>"
)


def test_a_section_holds_text_a_word_a_pattern_or_json():
    agent = agent_for(Form, FORM)
    assert dict(agent.run_sync("Go.").turns[0]) == {
        "note": "\n <tool_call> \n",
        "size": "bigger",
        "mood": Mood.BAD,
        "code": "AB-12",
        "table": "orders",
        "score": 4,
        "answer": Answer(value="<note>"),
    }
    [prompt] = agent.model.prompts
    assert "users" in prompt
    assert "orders" not in prompt
    assert "ping" not in prompt, "the protocol has no room for a call"


@pytest.mark.parametrize(
    "slip", [("bigger", "biggest"), ("bad", "BAD"), ("AB-", "A-"), ("orders", "x"), ("4", "6")]
)
def test_each_section_is_held_to_its_type(slip):
    with forbidden():
        turns_of(Form, FORM.replace(*slip))


class Step(BaseModel):
    why: Annotated[str, Tag("<why>", "</why>")] = Field(alias="reason")
    call: ToolCall | None


@protocol
class Steps:
    intro: str | None
    steps: Annotated[list[Step], Field(min_length=1, max_length=3)]
    answer: Annotated[Answer, Tag("<answer>", "</answer>")] | None


WHY, DONE = "<why>x</why>", "<why>x</why><answer>Done.</answer>"


async def test_parts_nest_and_repeat():
    agent = agent_for(Steps, f"Well.\n{WHY}{WHY}\n{PING}\n<why>y</why>{PING}", "\n" + DONE)
    events = joined(await events_of(agent))
    first, second = events[-1].result.turns
    calls = only(ToolCall, events)
    assert events[:2] == [TextDelta("Well."), SectionDelta("why", "xx")]
    assert [(s.why, s.call) for s in first.steps] == [("x", None), ("x", calls[0]), ("y", calls[1])]
    assert (first.intro, first.answer, second.intro) == ("Well.", None, None)


@pytest.mark.parametrize("text", [WHY * 4, WHY + PING + DONE])
def test_lists_are_bounded_and_a_turn_that_calls_cannot_answer(text):
    with forbidden():
        turns_of(Steps, text)


def test_a_turn_may_do_neither_unless_it_is_the_last():
    agent = agent_for(Steps, WHY, WHY, DONE)
    assert len(agent.run_sync("Go.").turns) == 3
    assert f"{WHY}\n[user]\nCall a tool if one can help." in agent.model.prompts[1]
    with pytest.raises(OutputTruncated):
        turns_of(Steps, WHY, WHY, limits=UsageLimits(turns=2))
    with forbidden(2):
        turns_of(Steps, WHY, WHY + PING, limits=UsageLimits(turns=2))


@pytest.mark.parametrize("count", [1, 2, 3])
def test_a_forced_call_may_come_in_any_item(count):
    settings = ModelSettings(tool_choice="required")
    for position in range(count):
        text = "".join(WHY + PING * (n == position) for n in range(count))
        assert len(turns_of(Steps, text, DONE, settings=settings)[0].steps) == count
    with pytest.raises(OutputTruncated):
        turns_of(Steps, WHY * count, settings=settings)
    with forbidden():
        turns_of(Steps, WHY * count + PING + WHY * (4 - count), settings=settings)


def test_calls_in_several_places_cannot_outrun_a_limit():
    agent = agent_for(Steps, (WHY + PING) * 3, DONE)
    result = agent.run_sync("Go.", usage_limits=UsageLimits(tool_calls=2))
    assert [m.outcome for m in only(ToolMessage, result.all_messages())] == ["ok", "ok", "denied"]
    assert result.usage.tool_calls == 2


def test_a_forced_call_needs_a_place():
    with pytest.raises(UserError, match="protocol Form has no turn with 1 to 16 calls"):
        turns_of(Form, settings=ModelSettings(tool_choice="required"))


class TestValidation:
    async def test_an_invalid_section_sends_the_turn_back(self):
        turns = ['<think></think><plan>{"steps": []}</plan>No.', "<think></think>Yes."]
        agent = agent_for(PlanThenAct, *turns)
        events = await events_of(agent)
        assert events[-1].result.output == "Yes."
        assert "plan something" in agent.model.prompts[1]
        assert json.loads(only(TurnEnd, events)[0].to_json())["turn"]["plan"] is None

    async def test_an_invalid_call_leaves_an_instance_without_it(self):
        def pick(n: Annotated[str, Field(json_schema_extra={"type": "integer"})]) -> None: ...

        model = ScriptedModel(
            [f"Thought: a\nAction: {call('pick', n=1)}", "Thought: \nFinal Answer: "]
        )
        events = await events_of(Agent(model, tools=[pick], protocol=ReAct))
        end = only(TurnEnd, events)[0]
        assert isinstance(end.turn, ReAct)
        assert json.loads(end.to_json())["turn"] == {"thought": "a", "action": None}

    def test_a_protocols_own_validators_run(self):
        @protocol
        class Quoted:
            quote: Annotated[str, Tag("<q>", "</q>")]
            answer: Answer

            @model_validator(mode="after")
            def _quotes_the_answer(self):
                if self.answer.value not in self.quote:
                    raise ValueError("answer from the quote")
                return self

        assert turns_of(Quoted, "<q>a</q>b", "<q>ab</q>b")[1].quote == "ab"
        with pytest.raises(AgentRunError, match=r"(?s)out of retries.*answer from the quote"):
            turns_of(Quoted, "<q>a</q>b", "<q>a</q>b")


class TestBudgets:
    """With no tokenizer, a script's token is four bytes."""

    @protocol
    class Brief:
        thinking: Annotated[str, Think(max_tokens=3)]
        note: Annotated[str, Tag("<n>", "</n>", max_tokens=2)]
        answer: Annotated[Answer, Tag("", "", max_tokens=4)]

    def cuts(self, thinking=1, note=1, answer=1, **settings):
        text = f"<think>{'abcd' * thinking}</think><n>{'abcd' * note}</n>{'abcd' * answer}"
        agent = agent_for(self.Brief, text, settings=ModelSettings(**settings))
        return agent.run_sync("Go.").cuts

    def test_a_spent_budget_is_recorded(self):
        assert self.cuts() == [()]
        assert self.cuts(thinking=3, answer=4) == [("thinking", "answer")]
        assert self.cuts(note=2) == [("note",)]

    def test_the_tighter_of_two_budgets_holds(self):
        assert self.cuts(thinking=2, thinking_tokens=2) == [("thinking",)]
        with pytest.raises(ModelError, match="'thinking' has 4 tokens, over its budget of 3"):
            self.cuts(thinking=4, thinking_tokens=100)


class TestOpenedThinking:
    def turn(self, protocol, text):
        return turns_of(protocol, text, tokenizer=tokenizer_with("qwen3_thinking_2507"))[0]

    def test_think_starts_inside_it(self):
        assert self.turn(ThinkThenAct, "Hm.\n</think>\n\nYes.").thinking == "Hm."

    def test_without_think_it_is_closed_at_once(self):
        turn = self.turn(ReAct, "</think>\n\nThought: Hm.\nFinal Answer: Yes.")
        assert turn == ReAct(thought="Hm.", action=Answer(value="Yes."))
        with forbidden():
            self.turn(ReAct, "Thought: Hm.")

    def test_optional_thinking_is_closed_either_way(self):
        @protocol
        class Maybe:
            thinking: Annotated[str, Think()] | None
            answer: Answer

        assert self.turn(Maybe, "Hm.</think>Yes.").thinking == "Hm."
        assert self.turn(Maybe, "</think>\n\nYes.").answer.value == "Yes."
        with pytest.raises(OutputTruncated):
            self.turn(Maybe, "Yes.")
