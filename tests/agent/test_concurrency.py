"""Threads, tasks and cancellation. Tools wait on one another, so no test depends on a clock."""

import asyncio
import contextvars
import signal
import threading

import pytest

from agentgrammar import Agent, AgentRunError, RunContext, tool
from agentgrammar.events import TextDelta, ToolCall, ToolResult, TurnEnd
from agentgrammar.messages import ToolMessage
from agentgrammar.models import ScriptedModel
from tests.scripts import call, events_of, only

PATIENCE = 30  # seconds before a test that would hang fails instead


@pytest.fixture(autouse=True)
async def _no_task_is_left_behind():
    yield
    assert asyncio.all_tasks() == {asyncio.current_task()}


class Stuck:
    """A tool that runs until it is cancelled."""

    def __init__(self):
        self.started = asyncio.Event()
        self.stopped = False

    async def wait(self) -> None:
        self.started.set()
        try:
            await asyncio.sleep(PATIENCE)
        finally:
            await asyncio.sleep(0)
            self.stopped = True


def ping() -> str:
    return "pong"


def outcomes(messages):
    return [message.outcome for message in only(ToolMessage, messages)]


async def test_calls_run_together_and_results_keep_their_order():
    second_is_done = asyncio.Event()

    async def first() -> int:
        await asyncio.wait_for(second_is_done.wait(), PATIENCE)
        return 1

    async def second() -> int:
        second_is_done.set()
        return 2

    agent = Agent(ScriptedModel([call("first") + call("second"), ""]), tools=[first, second])
    assert [event.content for event in only(ToolResult, await events_of(agent))] == [1, 2]


async def test_sync_tools_get_a_thread_each_and_the_callers_context():
    barrier = threading.Barrier(16, timeout=PATIENCE)
    user = contextvars.ContextVar("user")
    user.set("Ada")

    def meet() -> str:
        barrier.wait()
        return user.get()

    events = await events_of(Agent(ScriptedModel([call("meet") * 16, ""]), tools=[meet]))
    assert [event.content for event in only(ToolResult, events)] == ["Ada"] * 16


async def test_a_call_starts_while_the_model_is_still_writing():
    stuck = Stuck()
    model = ScriptedModel([call("wait") + " and so on"], chunk_size=1)
    async with Agent(model, tools=[stuck.wait]).stream("Go.") as events:
        async for event in events:
            if isinstance(event, TurnEnd):
                assert stuck.started.is_set()
                break
    assert stuck.stopped


async def test_one_agent_serves_concurrent_runs():
    async def whoami(context: RunContext[int]) -> int:
        return context.deps

    agent = Agent("unused", tools=[whoami], deps_type=int)
    runs = [
        agent.run("Who?", deps=n, model=ScriptedModel([call("whoami"), f"{n}"], chunk_size=n + 1))
        for n in range(20)
    ]
    for n, result in enumerate(await asyncio.gather(*runs)):
        assert result.output == result.all_messages()[2].content == f"{n}"


async def test_a_run_waits_for_its_consumer():
    async with Agent(ScriptedModel(["abcdef"], chunk_size=1)).stream("Go.") as events:
        assert await anext(events) == TextDelta("a")
        for _ in range(50):
            await asyncio.sleep(0)
        assert events.all_messages()[-1].content == "a"


async def test_a_call_starts_without_waiting_for_the_consumer():
    stuck = Stuck()
    async with Agent(ScriptedModel([call("wait")]), tools=[stuck.wait]).stream("Go.") as events:
        async for event in events:
            if isinstance(event, ToolCall):
                await asyncio.wait_for(stuck.started.wait(), PATIENCE)
                break
    assert stuck.stopped
    assert outcomes(events.all_messages()) == ["interrupted"]


async def test_cancelling_stops_tools_and_leaves_a_history_that_can_go_on():
    async def quick() -> str:
        return "done"

    stuck = Stuck()
    agent = Agent(ScriptedModel([call("quick") + call("wait"), "Back."]), tools=[quick, stuck.wait])
    events = agent.stream("Go.")

    async def consume():
        return [event async for event in events]

    task = asyncio.create_task(consume())
    await stuck.started.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert stuck.stopped
    assert outcomes(events.all_messages()) == ["ok", "interrupted"]
    assert (await agent.run(message_history=events.all_messages())).output == "Back."


async def test_a_bare_loop_that_is_left_stops_its_tools():
    stuck = Stuck()
    async for event in Agent(ScriptedModel([call("wait")]), tools=[stuck.wait]).stream("Go."):
        if isinstance(event, TurnEnd):
            await stuck.started.wait()
            break
    for _ in range(50):
        await asyncio.sleep(0)
    assert stuck.stopped


@pytest.mark.parametrize("error", [KeyError("k"), TimeoutError("its own"), StopIteration()])
async def test_a_tools_exception_ends_the_run_without_waiting_for_earlier_calls(error):
    @tool(timeout=PATIENCE)
    def fail() -> None:
        raise error

    stuck = Stuck()
    agent = Agent(ScriptedModel([call("wait") + call("fail")]), tools=[stuck.wait, fail])
    with pytest.raises(AgentRunError, match="tool 'fail' failed") as caught:
        await agent.run("Go.")
    assert error in (caught.value.__cause__, caught.value.__cause__.__cause__)
    assert stuck.stopped
    assert outcomes(caught.value.messages) == ["interrupted"] * 2


async def test_a_result_that_is_not_data_names_its_tool():
    def leak() -> object:
        return object()

    with pytest.raises(AgentRunError, match=r"'leak'.*can't be written as JSON"):
        await Agent(ScriptedModel([call("leak")]), tools=[leak]).run("Go.")


def test_a_timeout_goes_back_to_the_model_and_does_not_hold_up_the_caller():
    release, finished = threading.Event(), threading.Event()

    @tool(timeout=0.01)
    def block() -> None:
        release.wait(PATIENCE)
        finished.set()

    result = Agent(ScriptedModel([call("block"), "Sorry."]), tools=[block]).run_sync("Go.")
    assert not finished.is_set()
    release.set()
    assert outcomes(result.all_messages()) == ["timeout"]


async def test_run_sync_works_inside_a_running_loop():
    assert Agent(ScriptedModel([call("ping"), "Hi."]), tools=[ping]).run_sync("Go.").output == "Hi."
    with pytest.raises(AgentRunError):
        Agent(ScriptedModel([])).run_sync("Go.")


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs POSIX signals")
@pytest.mark.parametrize("in_a_loop", [False, True])
def test_ctrl_c_stops_run_sync_and_its_tools(in_a_loop, request):
    # A shell starts a background job with the signal ignored.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    stuck = Stuck()

    async def press_ctrl_c() -> None:
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    model = ScriptedModel([call("wait") + call("press_ctrl_c")])
    agent = Agent(model, tools=[stuck.wait, press_ctrl_c])

    async def notebook_cell():
        agent.run_sync("Go.")

    loop = asyncio.new_event_loop()
    with pytest.raises(KeyboardInterrupt):
        loop.run_until_complete(notebook_cell()) if in_a_loop else agent.run_sync("Go.")
    loop.close()
    assert stuck.stopped


@pytest.mark.parametrize("cancelled_first", [False, True])
async def test_a_stream_can_be_closed_while_another_task_reads_it(cancelled_first):
    stuck = Stuck()
    stream = Agent(ScriptedModel([call("wait")]), tools=[stuck.wait]).stream("Go.")

    async def read():
        return [event async for event in stream]

    async with stream:
        reader = asyncio.create_task(read())
        await stuck.started.wait()
        if cancelled_first:
            reader.cancel()
    assert stuck.stopped
    assert stream.all_messages()[-1].outcome == "interrupted"
    await asyncio.wait([reader])
    assert reader.cancelled() if cancelled_first else isinstance(reader.result()[-1], TurnEnd)
