"""However `agentgrammar run` dies, its `--history` never lets an approved call run twice."""

import random
import signal
import subprocess
import sys
import time
from collections import Counter

import pytest

from agentgrammar.messages import (
    AssistantMessage,
    RecordedCall,
    ToolMessage,
    UserMessage,
    from_json,
    to_json,
)
from tests.scripts import only

ORDERS = 6
AGENT = """
import asyncio
from agentgrammar import Agent, tool
from agentgrammar.models import ScriptedModel

@tool(requires_approval=True)
async def refund(order: int) -> str:
    await asyncio.sleep(0.02 * order)
    with open("paid", "a") as file:
        file.write(str(order))
    await asyncio.sleep(0.02)
    return "Refunded."

agent = Agent(ScriptedModel(["Done."]), tools=[refund])
"""


@pytest.mark.skipif(sys.platform == "win32", reason="it has no such signals")
@pytest.mark.parametrize("seed", range(6))
def test_no_refund_is_paid_twice(tmp_path, seed):
    calls = tuple(RecordedCall(f"c{n}", "refund", f'{{"order": {n}}}') for n in range(ORDERS))
    history, paid = tmp_path / "history.json", tmp_path / "paid"
    history.write_text(to_json([UserMessage("Go."), AssistantMessage(tool_calls=calls)]))
    (tmp_path / "app.py").write_text(AGENT)
    command = [sys.executable, "-m", "agentgrammar", "run", "app.py", "-y", "--history", history]

    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.DEVNULL) as child:
        while not paid.exists() and child.poll() is None:
            time.sleep(0.001)
        time.sleep(random.Random(seed).uniform(0, 0.02 * ORDERS) * bool(seed))
        child.send_signal([signal.SIGKILL, signal.SIGKILL, signal.SIGTERM][seed % 3])
    subprocess.run(command, cwd=tmp_path, capture_output=True, check=False)

    counts, results = Counter(paid.read_text()), only(ToolMessage, from_json(history.read_bytes()))
    assert set(counts.values()) == {1}
    assert len(results) == ORDERS
    assert all(counts[one.tool_call_id[1]] or one.outcome == "interrupted" for one in results)
