"""Models in a forked child, which must answer or raise, and never hang."""

import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork()")

PRELUDE = """
import asyncio, os, signal, sys, threading
import pytest
from agentgrammar import Agent, UserError

def in_child(work):
    if not (pid := os.fork()):
        signal.alarm(300)  # so that a deadlock ends as a failure
        try:
            work()
        except BaseException:
            sys.excepthook(*sys.exc_info())
            os._exit(1)
        os._exit(0)
    assert os.waitpid(pid, 0)[1] == 0
"""
LOCAL = """
import torch
from tests.models.networks import PROMPTS, byte_model, byte_network, write

def answer(model):
    agent = Agent(model, output_type=bool)
    return asyncio.run(write(model, PROMPTS[1])), agent.run_sync("Go.").output
"""


def run(*parts):
    command = [sys.executable, "-Wignore::DeprecationWarning", "-c", "".join([PRELUDE, *parts])]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_a_child_runs_its_parents_model_and_a_new_one_on_several_threads():
    run(
        LOCAL,
        """
torch.set_num_threads(2)
wide = {"intermediate_size": 2**14, "num_hidden_layers": 1}  # enough for torch to share out
network, unused = byte_network(**wide), byte_network(**wide)
model = byte_model(network)
expected = answer(model)
torch.ones(2**20).sum()  # so that the thread that forks has workers, which the child lacks

def work():
    assert answer(model) == answer(byte_model(unused)) == expected
    in_child(lambda: answer(model))
    model.close()

in_child(work)
assert answer(model) == expected
""",
    )


def test_a_child_with_one_thread_loads_a_model_though_it_imports_us_after_the_fork():
    run(
        """
import sys, torch

torch.set_num_threads(2)
torch.ones(2**20).sum()

def work():
    assert "agentgrammar.models.local.forks" not in sys.modules
    torch.set_num_threads(1)
    from tests.models.networks import byte_model, byte_network
    byte_model(byte_network()).close()

in_child(work)
"""
    )


def test_a_fork_waits_for_the_step_and_leaves_the_parent_its_turns():
    run(
        LOCAL,
        """
from concurrent.futures import ThreadPoolExecutor

torch.set_num_threads(1)
network = byte_network()
expected, model = answer(byte_model(network)), byte_model(network, max_batch_size=1)
stepping, forking, forked = threading.Event(), threading.Event(), threading.Event()
os.register_at_fork(before=forking.set, after_in_parent=forked.set)
inside_torch = threading.Lock()

def hook(*_):
    with inside_torch:
        if not stepping.is_set():
            stepping.set()
            forking.wait()
            forked.wait(0.2)  # a fork that waits for this step comes after that

def work():
    assert answer(model) == expected

network.register_forward_hook(hook)
with ThreadPoolExecutor(3) as threads:
    answers = [threads.submit(answer, model) for _ in range(3)]
    stepping.wait()
    in_child(work)
assert [each.result() for each in answers] == [expected] * 3
""",
    )


def test_a_child_refuses_a_model_on_a_gpu():
    run(
        LOCAL,
        """
from types import SimpleNamespace

network = byte_network()
weights = [*network.parameters(), SimpleNamespace(device=torch.device("cuda"))]
network.parameters = lambda: iter(weights)
model = byte_model(network)
expected = answer(model)

def work():
    with pytest.raises(UserError, match="forked process can't use"):
        Agent(model).run_sync("Go.")
    with pytest.raises(UserError, match="forked process can't use"):
        asyncio.run(write(model, "Go."))
    model.close()

in_child(work)
assert answer(model) == expected
""",
    )


def test_a_child_never_uses_its_parents_connections():
    run("""
import httpx
from agentgrammar.models import VLLMModel, remote
from tests.models.remote.stand_in import VLLM, StandIn
from tests.models.networks import byte_tokenizer

remote.model.LINGER = 60
server = StandIn()
server.play(*[VLLM().frames(["Hi"])] * 5)
own, given = (
    Agent(VLLMModel(server.url, tokenizer=byte_tokenizer(), http_client=client))
    for client in (None, httpx.AsyncClient())
)

def work():
    assert own.run_sync("Go.").output == "Hi"
    with pytest.raises(UserError, match="forked while http_client="):
        given.run_sync("Go.")
    own.model.close()

with asyncio.Runner() as loop:
    for agent in (own, given):
        loop.run(agent.run("Go."))
    in_child(work)
    for agent in (own, given):
        assert loop.run(agent.run("Go.")).output == "Hi"
ports = [request.port for request in server.requests]
assert ports[:2] == ports[3:] and len(set(ports)) == 3
""")
