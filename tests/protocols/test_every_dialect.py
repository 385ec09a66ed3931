"""One protocol gives the same instances in every dialect."""

from typing import Annotated

import pytest
from pydantic import BaseModel, Field

from agentgrammar import Agent, UserError
from agentgrammar.dialects.families import DIALECTS
from agentgrammar.models import ScriptedModel
from agentgrammar.protocols import Answer, Plain, ReAct, Tag, Think, ToolCall, protocol


def greet(name: str) -> str:
    return f"Hello, {name}."


class Plan(BaseModel):
    steps: list[str]


@protocol
class Planned:
    thinking: Annotated[str, Think()]
    plan: Annotated[Plan, Tag("<plan>", "</plan>")] | None
    action: list[ToolCall] | Answer
    aside: Annotated[str, Tag("<aside>", "</aside>")] | None


class Writer:
    """Spells the parts of a turn as the dialect's data says that its models do."""

    def __init__(self, dialect):
        self.dialect, self.channels = dialect, dialect.channels
        self.opened = dialect.thinking == "opened"
        self.call = dialect.calls.write([("greet", {"name": "Ada"})])
        self.no_thinking = dialect.think_end if self.opened else ""

    def think(self, text):
        return ("" if self.opened else self.dialect.think_begin) + text + self.dialect.think_end

    def section(self, text):
        channels = self.channels
        return channels.prose + text + channels.end + channels.start if channels else text

    def answer(self, text):
        return self.channels.answer + text if self.channels else text

    def turns(self, protocol, *script, output_type=str):
        model = ScriptedModel(script, dialect=self.dialect, chunk_size=3)
        agent = Agent(model, tools=[greet], protocol=protocol, output_type=output_type)
        result = agent.run_sync("Go.")
        assert result.all_messages()[2].content == "Hello, Ada."
        return result.turns


@pytest.fixture(params=DIALECTS)
def write(request):
    return Writer(DIALECTS[request.param])


class Count(BaseModel):
    n: int


def test_thinking_sections_calls_and_a_typed_answer(write):
    first = write.think("Hm.") + write.section('<plan>{"steps": ["a"]}</plan>') + write.call
    second = write.think("So.") + write.answer('{"n": 1}')
    first, second = write.turns(Planned, first, second, output_type=Count)
    assert (first.thinking, first.plan, len(first.action)) == ("Hm.", Plan(steps=["a"]), 1)
    answer = Answer(value=Count(n=1))
    assert second == Planned(thinking="So.", plan=None, action=answer, aside=None)


def test_react(write):
    thought = write.no_thinking + write.section("Thought: Hm.\n")
    script = [thought + write.section("Action: ") + write.call]
    first, second = write.turns(ReAct, *script, thought + write.answer("Final Answer: Hi."))
    assert (first.thought, first.action.args.name) == ("Hm.", "Ada")
    assert second == ReAct(thought="Hm.", action=Answer(value="Hi."))


@pytest.mark.parametrize(
    ("output_type", "text", "value"),
    [(str, "Hi.", "Hi."), (Count, '{"n": 1}', Count(n=1)), (int | None, "-1", -1)],
)
def test_plain(write, output_type, text, value):
    prose = "Let me double-check 2 null results." if write.dialect.calls.with_prose else ""
    first = write.no_thinking + write.section(prose) + write.call
    second = write.no_thinking + write.answer(text)
    first, second = write.turns(Plain, first, second, output_type=output_type)
    assert (first.text, len(first.calls), first.answer) == (prose, 1, None)
    assert second.answer.value == value


def test_a_protocol_that_needs_more_calls_than_the_dialect_has_is_refused():
    @protocol
    class Pair:
        action: Annotated[list[ToolCall], Field(min_length=2)] | Answer

    agent = Agent(ScriptedModel([], dialect="llama3"), tools=[greet], protocol=Pair)
    with pytest.raises(UserError, match="'action' needs 2 calls"):
        agent.run_sync("Go.")
