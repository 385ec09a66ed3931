"""Turns join, leave, fail and queue without touching one another."""

import asyncio
import gc
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, contextmanager

import psutil
import pytest
import torch

from agentgrammar import Agent, GrammarError, ModelError, UserError
from agentgrammar.grammar import regex, token
from agentgrammar.models import Stop
from agentgrammar.models.local.decoding import Decoding
from agentgrammar.models.local.openmp import dismiss_workers
from agentgrammar.models.local.scheduler import STEPS_AHEAD
from tests.models.networks import (
    before_each_pass,
    byte_model,
    byte_network,
    byte_tokenizer,
    chunks_of,
    text_of,
    write,
    write_plainly,
)

ENDLESS = regex("[a-z]{1500}")


@pytest.fixture
def network():
    return byte_network()


@pytest.fixture
def model(network):
    with byte_model(network) as model:
        yield model


async def idle(model):
    """Returns once the model's thread has nothing that it can do."""
    await asyncio.wrap_future(model._scheduler._thread.submit(int))


@contextmanager
def held_up(model):
    """Keeps the model's thread from starting on anything."""
    gate = threading.Event()
    model._scheduler._thread.submit(gate.wait)
    try:
        yield
    finally:
        gate.set()


async def together(model, *turns):
    """Their results or errors. All are queued before the first pass."""
    with held_up(model):
        results = asyncio.gather(*turns, return_exceptions=True)
        await asyncio.sleep(0)
    return await results


def count_alive(kind):
    gc.collect()
    return sum(type(each) is kind for each in gc.get_objects())


async def test_turns_share_passes_with_no_padding_up_to_the_batch_size(network):
    passes = []
    with byte_model(network, max_batch_size=3) as model, before_each_pass(network, passes.append):
        await together(model, *(write(model, p, regex("[a-z]{2}")) for p in ("A", "BB", "C", "D")))
    assert [passes[0], len(passes[1]), passes[2], len(passes)] == ["ABBC", 3, "D", 4]


async def test_each_turn_keeps_its_own_grammar_settings_and_seed(model):
    def turns():
        return [
            write(model, "Go", temperature=5, seed=1),
            write(model, "Go", temperature=5, seed=2),
            write(model, "Go", regex("[0-9]{5}"), temperature=5, seed=1, top_k=3),
            write(model, "Go", max_tokens=3),
        ]

    alone = [await turn for turn in turns()]
    assert await together(model, *turns()) == alone
    assert len(set(alone)) == 4


async def test_a_turn_joins_and_leaves_while_another_is_under_way(model, network):
    async with aclosing(chunks_of(model, "First")) as chunks:
        first = [await anext(chunks)]
        assert await write(model, "Second") == write_plainly(network, "Second")
        first += [chunk async for chunk in chunks]
    assert text_of(first) == write_plainly(network, "First")


async def test_a_lagging_consumer_pauses_its_turn_and_leaving_ends_it(model, network):
    threads = []
    with before_each_pass(network, lambda _: threads.append(threading.current_thread())):
        async with aclosing(chunks_of(model, "Go", ENDLESS)) as chunks:
            await anext(chunks)
            await idle(model)
            assert len(threads) == 1 + STEPS_AHEAD
        await idle(model)
    assert len(threads) == 1 + STEPS_AHEAD
    assert threading.current_thread() not in threads
    assert count_alive(Decoding) == 0


async def test_a_consumer_may_wait_for_a_turn_that_needs_its_place(network):
    with byte_model(network, max_batch_size=1) as model:
        async with aclosing(chunks_of(model, "Outer")) as chunks:
            await anext(chunks)
            assert await write(model, "Inner") == write_plainly(network, "Inner")
            assert [chunk async for chunk in chunks][-1] == Stop("stop")


async def test_cancelling_stops_one_turn_within_a_step_and_spares_the_other(model, network):
    loop, passes = asyncio.get_running_loop(), []
    doomed = asyncio.create_task(write(model, "Doomed", ENDLESS))

    async def cancel():
        doomed.cancel()
        await asyncio.wait([doomed])

    def watch(text):
        passes.append(text)
        if len(passes) == 3:
            asyncio.run_coroutine_threadsafe(cancel(), loop).result()

    with before_each_pass(network, watch):
        _, spared = await together(model, doomed, write(model, "Spared"))
    assert doomed.cancelled()
    assert spared == write_plainly(network, "Spared")
    assert {len(text) for text in passes[3:]} == {1}


async def test_a_pass_that_fails_half_way_loses_only_its_culprit(model, network):
    reading = []

    def fail_in_the_second_layer(*_):
        if "!" in reading[-1]:
            raise torch.OutOfMemoryError("no room")

    with (
        before_each_pass(network, reading.append),
        network.model.layers[1].register_forward_pre_hook(fail_in_the_second_layer),
    ):
        one, culprit, two = await together(
            model, write(model, "One"), write(model, "Bad", regex("[a-z]![a-z]")), write(model, "2")
        )
    assert isinstance(culprit, ModelError)
    assert "ran out of memory" in str(culprit)
    assert [one, two] == [write_plainly(network, prompt) for prompt in ("One", "2")]
    assert await write(model, "Bad") == write_plainly(network, "Bad")


async def test_the_prefix_cache_gives_way_when_memory_runs_out(model, network):
    def allocate(_):
        if model._scheduler._batcher._planner._prefixes.held_bytes:
            torch.empty(2**60, dtype=torch.uint8)

    await write(model, "Earlier")
    await idle(model)
    with before_each_pass(network, allocate):
        text = await write(model, "Early", regex("[a-z]"))
    assert text == write_plainly(network, "Early", "?")


async def test_broken_logits_and_a_bad_grammar_fail_only_their_own_turns(model, network):
    with torch.no_grad():
        network.model.embed_tokens.weight[byte_tokenizer().encode("!")] = torch.nan
    broken, bad, good = await together(
        model, write(model, "!"), write(model, "Go", token("<none>")), write(model, "Go")
    )
    assert "no finite score" in str(broken)
    assert isinstance(bad, GrammarError)
    assert good == write_plainly(network, "Go")


async def test_a_crowd_waits_with_no_prompt_matcher_or_cache(network, monkeypatch):
    with byte_model(network, max_batch_size=2) as model:
        encode, prompts, decodings, ahead = model.template.encode, [], weakref.WeakSet(), []
        monkeypatch.setattr(model.template, "encode", lambda c: prompts.append(1) or encode(c))
        advance = Decoding.advance

        def watch(turn, sampled):
            if sampled is None:
                decodings.add(turn)
                ahead.append((len(prompts) - len(ahead), len(decodings)))
            return advance(turn, sampled)

        monkeypatch.setattr(Decoding, "advance", watch)
        agent = Agent(model, output_type=bool)
        results = await asyncio.gather(*(agent.run(f"Is {n} odd?") for n in range(100)))
    assert len(results) == len(ahead) == 100
    assert max(waiting for waiting, _ in ahead) <= 6
    assert max(alive for _, alive in ahead) <= 5


def test_runs_from_many_threads_and_loops_share_one_model(model):
    agent = Agent(model, output_type=tuple[bool, bool, bool])
    prompts = [f"Question {n}" for n in range(6)]
    alone = [agent.run_sync(prompt).output for prompt in prompts]
    with ThreadPoolExecutor(6) as pool:
        assert [result.output for result in pool.map(agent.run_sync, prompts)] == alone


async def test_closing_fails_the_turns_that_run_and_those_that_wait(network):
    model = byte_model(network, max_batch_size=1)
    started = threading.Event()
    with before_each_pass(network, lambda _: started.set()):
        turns = [write(model, "Go", ENDLESS) for _ in range(20)]
        results = asyncio.gather(*turns, return_exceptions=True)
        await asyncio.to_thread(started.wait)
        await model.aclose()
    for result in [
        *(await results)[-2:],
        *await asyncio.gather(write(model, "Go"), return_exceptions=True),
    ]:
        assert isinstance(result, UserError)
        assert "has been closed" in str(result)


@pytest.mark.parametrize("close", [True, False])
async def test_a_model_that_is_closed_or_dropped_lets_go_of_its_weights(close):
    network = byte_network()
    model, weights = byte_model(network), weakref.ref(network)
    await write(model, "Go")
    await idle(model)
    [thread] = model._scheduler._thread._threads
    if close:
        model.close()
    else:
        del model
    del network
    gc.collect()
    thread.join()
    gc.collect()
    assert weights() is None


@pytest.mark.skipif(sys.platform != "linux", reason="only GNU OpenMP is slowed by idle workers")
async def test_neither_loading_nor_an_idle_model_keeps_openmp_workers(network):
    def native_threads():
        return {t.id for t in psutil.Process().threads()} - {
            t.native_id for t in threading.enumerate()
        }

    def work_in_parallel(*_):
        torch.ones(2**20).sum()
        workers.update(native_threads() - others)

    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    dismiss_workers()
    workers, others = set(), native_threads()
    network.register_forward_pre_hook(work_in_parallel)
    try:
        with byte_model(network) as model:
            await write(model, "A", regex("[a-z]{2}"))
            await idle(model)
            await asyncio.sleep(0.1)  # the system lists a thread for a moment after it has ended
            assert len(workers) >= 2
            assert not workers & native_threads()
    finally:
        torch.set_num_threads(threads)
