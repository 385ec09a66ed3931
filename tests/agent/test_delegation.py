"""An agent that is a tool spends from the usage and the limits of the run that calls it."""

import asyncio

import pytest

from agentgrammar import Agent, AgentRunError, ModelError, Usage, UsageLimitExceeded, UsageLimits
from agentgrammar.events import TurnEnd
from agentgrammar.models import ScriptedModel
from tests.scripts import call, events_of, only

PING = call("ping")


class Team:
    def __init__(self):
        self.pings = 0

    def ping(self) -> None:
        self.pings += 1

    def worker(self, *script):
        return Agent(ScriptedModel(script, chunk_size=8), tools=[self.ping])

    def boss(self, *workers):
        """It asks them all in its first turn, and answers in its second."""
        tools = [worker.as_tool(f"ask_{n}") for n, worker in enumerate(workers)]
        asking = "".join(call(tool.name, prompt="Work.") for tool in tools)
        return Agent(ScriptedModel([asking, "Done."]), tools=tools)


@pytest.fixture
def team():
    return Team()


async def test_its_usage_is_added_to_the_runs_and_not_to_a_turns(team):
    alone = (await team.worker(PING, "Pinged.").run("Work.")).usage
    events = await events_of(team.boss(team.worker(PING, "Pinged.")))
    own = sum((end.usage for end in only(TurnEnd, events)), Usage())
    assert (own.turns, own.tool_calls) == (2, 1)
    assert events[-1].result.usage == own + alone


def test_each_caller_keeps_a_turn_to_answer_in(team):
    def run(turns):
        chain = team.boss(team.boss(team.worker(PING, "Pinged.")))
        return chain.run_sync("Go.", usage_limits=UsageLimits(turns=turns))

    assert run(6).usage.turns == 6
    with pytest.raises(AgentRunError, match="the grammar forbids turn 1") as failed:
        run(5)
    assert isinstance(failed.value.__cause__.__cause__, ModelError)
    assert team.pings == 1


def test_runs_side_by_side_cannot_share_the_last_turn(team):
    boss = team.boss(team.worker("One."), team.worker("Two."))
    with pytest.raises(UsageLimitExceeded, match=r"in tool 'ask_.'.*caller's.*turns=3") as failed:
        boss.run_sync("Go.", usage_limits=UsageLimits(turns=3))
    assert [message.role for message in failed.value.messages[2:]] == ["tool", "tool"]


def test_runs_side_by_side_cannot_share_the_last_call(team):
    both_offered = asyncio.Barrier(2)

    async def instructions(ctx):
        if not ctx.usage.turns:
            await both_offered.wait()

    workers = [
        Agent(ScriptedModel([PING, "Over."]), instructions=instructions, tools=[team.ping])
        for _ in range(2)
    ]
    result = team.boss(*workers).run_sync("Go.", usage_limits=UsageLimits(tool_calls=3))
    assert (team.pings, result.usage.tool_calls) == (1, 3)


async def test_runs_side_by_side_stop_when_they_have_spent_the_tokens_between_them(team):
    essay = "word " * 800  # a thousand tokens
    boss = team.boss(team.worker(essay), team.worker(essay))
    with pytest.raises(UsageLimitExceeded, match=r"in tool.*total_tokens=2000") as failed:
        await boss.run("Go.", usage_limits=UsageLimits(total_tokens=2000))
    assert [message.outcome for message in failed.value.messages[2:]] == ["interrupted"] * 2
