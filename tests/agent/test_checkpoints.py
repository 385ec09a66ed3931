"""What a program saved last never lets a call that may have acted run again."""

import asyncio

import pytest

from agentgrammar import Agent, AgentRunError, ApprovalRequired, UserError, tool
from agentgrammar.messages import ToolMessage
from agentgrammar.models import ScriptedModel
from tests.scripts import call, only


def outcomes(messages):
    return [result.outcome for result in only(ToolMessage, messages)]


def paused(*turns):
    """An agent, the messages in which its refunds are pending, and the refunds that it pays."""
    paid = []

    @tool(requires_approval=True)
    async def refund(order: int) -> None:
        paid.append(order)

    script = [call("refund", order=1) + call("refund", order=2), *turns]
    agent = Agent(ScriptedModel(script), tools=[refund])
    with pytest.raises(ApprovalRequired) as caught:
        agent.run_sync("Go.")
    return agent, caught.value.messages, paid


@pytest.mark.parametrize("is_async", [False, True])
def test_a_call_is_saved_as_interrupted_before_it_starts_and_with_its_result_after(is_async):
    (agent, pending, paid), saved = paused("Done."), []

    def save(messages):
        assert len(paid) <= len(outcomes(messages))
        saved.append(outcomes(messages))

    async def save_slowly(messages):
        await asyncio.sleep(0.02 / (len(saved) + 1))
        save(messages)

    checkpoint = save_slowly if is_async else save
    agent.run_sync(message_history=pending, approve=lambda *_: True, checkpoint=checkpoint)
    assert (saved[0], saved[-1], len(saved)) == (["interrupted"], ["ok", "ok"], 4)


@pytest.mark.parametrize(("failing", "expected"), [("interrupted", []), ("ok", ["ok"])])
def test_a_failed_save_ends_the_run_and_no_unsaved_call_starts(failing, expected):
    agent, pending, paid = paused()

    def save(messages):
        if failing in outcomes(messages):
            raise OSError("the disk is full")

    async def approve(call, ctx):
        return call.args.order == 1 or await asyncio.Event().wait()

    with pytest.raises(AgentRunError, match="checkpoint failed with OSError") as caught:
        agent.run_sync(message_history=pending, approve=approve, checkpoint=save)
    assert (outcomes(caught.value.messages), len(paid)) == (expected, len(expected))


def test_a_save_that_fails_after_a_turns_last_call_ends_the_run_too():
    def save(messages):
        assert "ok" not in outcomes(messages)

    agent = Agent(ScriptedModel([call("ping"), "Done."]), tools=[tool(lambda: 1, name="ping")])
    with pytest.raises(AgentRunError, match="checkpoint failed") as caught:
        agent.run_sync("Go.", checkpoint=save)
    assert outcomes(caught.value.messages) == ["ok"]
    with pytest.raises(UserError, match="checkpoint must be a function"):
        agent.run_sync("Go.", checkpoint="history.json")
