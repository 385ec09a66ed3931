"""Results, events and errors cross to other processes, as a pool or a task queue sends them."""

import asyncio
import pickle
import subprocess
import sys
from datetime import date

import pytest

from agentgrammar import Agent, ApprovalRequired, tool
from agentgrammar.events import ToolCall
from agentgrammar.models import ScriptedModel
from tests.scripts import call, events_of, only


@tool(requires_approval=True)
def book(day: date, json: bool, guests: int = 2) -> str:
    return "Booked."


def agent():
    return Agent(ScriptedModel([call("book", day="2030-05-01", json=True), "Done."]), tools=[book])


def test_a_call_and_a_result_come_back_equal():
    events = asyncio.run(events_of(agent(), approve=lambda call, ctx: True))
    [made], result = only(ToolCall, events), events[-1].result
    copied, copied_result = pickle.loads(pickle.dumps((made, result)))
    assert (copied, copied_result) == (made, result)
    assert (repr(copied), copied.to_json()) == (repr(made), made.to_json())
    assert copied.args.model_fields_set == {"day", "json_"}
    assert pickle.loads(pickle.dumps(copied)) == made
    assert copied.args != made.args.model_copy(update={"guests": 3})


def test_deferred_calls_load_in_a_process_without_the_tool():
    with pytest.raises(ApprovalRequired) as caught:
        agent().run_sync("Go.")
    program = (
        "import pickle, sys\n"
        "error = pickle.load(sys.stdin.buffer)\n"
        "print(error.pending[0].args.day.year, len(error.messages))"
    )
    sent = pickle.dumps(caught.value)
    assert subprocess.check_output([sys.executable, "-c", program], input=sent) == b"2030 2\n"
