"""A run opens its tool sets, and closes them however it ends."""

import pytest

from agentgrammar import Agent, ModelError, ModelSettings, UserError, tool
from agentgrammar.models import ScriptedModel
from agentgrammar.tools.toolbox import Toolset
from tests.scripts import call


@tool
def pick(numbers: set[int]) -> int:
    return min(numbers)


class Remote(Toolset):
    def __init__(self):
        self.open = 0

    def _session(self):
        self.open += 1
        return self

    async def tools(self):
        return [pick]

    async def aclose(self):
        self.open -= 1


@pytest.fixture
def remote():
    yield (toolset := Remote())
    assert toolset.open == 0


async def test_it_is_closed_after_an_answer_a_failure_and_a_departure(remote):
    agent = Agent(ScriptedModel([call("pick", numbers=[2, 1]), "One.", "Two."]), tools=[remote])
    assert (await agent.run("Go.")).all_messages()[2].content == "1"
    async with agent.stream("Go.") as events:
        await anext(events)
        assert remote.open == 1
    with pytest.raises(ModelError):
        await agent.run("Go.")


def test_tool_choice_is_checked_against_its_tools(remote):
    agent = Agent(ScriptedModel([]), tools=[remote])
    with pytest.raises(UserError, match=r"names \['pock'\]"):
        agent.run_sync("Go.", model_settings=ModelSettings(tool_choice=["pick", "pock"]))


async def test_the_first_turn_can_be_prepared_without_generating(remote):
    model = ScriptedModel([])
    turn = await Agent(model, tools=[remote], output_type=set[int]).prepare("Go.")
    assert "pick" in turn.prompt.text
    assert turn.unenforced.keys() == {"tool pick", "the answer"}
    assert model.prompts == []
