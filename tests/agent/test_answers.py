"""Answers that are held to `Choices`, and agents that answer other agents."""

from typing import Annotated

import pytest

from agentgrammar import Agent, Choices, ModelError, RunContext, UserError
from agentgrammar.models import ScriptedModel
from tests.scripts import call

Label = Annotated[str, Choices(lambda ctx: ctx.deps, show=2)]


def test_an_answer_is_held_to_the_choices_of_its_own_turn():
    def learn(ctx: RunContext[list[str]]) -> None:
        ctx.deps.append("newest")

    labels = [f"label {n}" for n in range(100)]
    agent = Agent("unused", tools=[learn], output_type=Label)
    with pytest.raises(ModelError, match="the grammar forbids turn 1"):
        agent.run_sync("Go.", deps=labels, model=ScriptedModel(['"newest"']))
    model = ScriptedModel([call("learn"), '"newest"'])
    assert agent.run_sync("Go.", deps=labels, model=model).output == "newest"
    assert [f"label {n}" in model.prompts[0] for n in range(3)] == [True, True, False]


def test_an_answer_with_nothing_to_choose_is_a_mistake():
    with pytest.raises(UserError, match="is empty"):
        Agent(ScriptedModel([]), output_type=Label).run_sync("Go.", deps=[])


def test_none_stands_for_no_history_and_no_instructions():
    agent = Agent(ScriptedModel(["Hello."]), instructions=lambda ctx: None)
    assert agent.run_sync("Hi.", message_history=None).output == "Hello."
    assert agent.model.prompts == ["[user]\nHi.\n"]


def test_an_agent_as_a_tool_gets_the_prompt_and_the_deps_and_gives_its_output():
    inner = Agent(
        ScriptedModel(["[1, 2]"]), instructions=lambda ctx: ctx.deps, output_type=list[int]
    )
    model = ScriptedModel([call("count", prompt="To two."), "Done."])
    outer = Agent(model, tools=[inner.as_tool("count", "Counts.")])
    assert outer.run_sync("Go.", deps="Be exact.").all_messages()[2].content == "[1,2]"
    assert "Be exact." in inner.model.prompts[0]
    assert inner.model.prompts[0].endswith("[user]\nTo two.\n")
