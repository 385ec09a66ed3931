"""Turns share one pool of keys and values, within a bound, and one call for each operation."""

import asyncio
from contextlib import aclosing

import pytest
import torch

from agentgrammar import UserError
from agentgrammar.grammar import regex
from benchmarks.runtime.operations import operations_of_a_step
from tests.models.networks import RULES, byte_model, byte_network, chunks_of, write, write_plainly

TOKEN_BYTES = 2 * 2 * 8 * 4  # layers, keys and values, a head's width, float32


def watch_slots(model, network):
    """A list that gets the number of slots in use at each pass."""
    pool, held = model._scheduler._batcher._network.pool, []
    network.register_forward_pre_hook(lambda *_: held.append(pool.held_slots))
    return held


async def test_a_prefix_is_shared_and_not_copied():
    network = byte_network()
    with byte_model(network, drafts=False) as model:
        held = watch_slots(model, network)
        await asyncio.gather(*(write(model, f"{RULES * 4}{n}") for n in range(8)))
    assert max(held) <= len(RULES * 4) + 8 * 13


@pytest.mark.parametrize("room", [0, 100, 200])
async def test_running_turns_stay_within_their_bound_and_all_finish(room):
    network, prompts = byte_network(), [f"{n} {RULES[:40]}" for n in range(6)]
    bounds = {"kv_cache_bytes": 0, "running_kv_bytes": room * TOKEN_BYTES}
    with byte_model(network, drafts=False, **bounds) as model:
        held = watch_slots(model, network)
        texts = await asyncio.gather(*(write(model, one, regex("[a-z]{30}")) for one in prompts))
        most, pool = max(held), model._scheduler._batcher._network.pool
    assert texts == [write_plainly(network, prompt, "?" * 30) for prompt in prompts]
    assert room * 0.8 < most <= max(room, 42 + 30)
    assert pool.held_slots == pool.allocated_bytes == 0


async def test_slow_consumers_do_not_take_the_memory_from_each_other_in_turns():
    async def read_slowly(prompt):
        async for _ in chunks_of(model, prompt, regex("[a-z]{40}")):
            await asyncio.sleep(0.01)

    bounds = {"kv_cache_bytes": 0, "running_kv_bytes": 450 * TOKEN_BYTES}
    with byte_model(drafts=False, **bounds) as model:
        await asyncio.gather(read_slowly("a" * 300), read_slowly("b" * 300))
        assert model.timings().read_tokens <= 2 * 340


async def test_a_forked_child_frees_its_parents_turns():
    with byte_model(kv_cache_bytes=0) as model:
        scheduler = model._scheduler
        async with aclosing(chunks_of(model, RULES, regex("[a-z]{99}"))) as chunks:
            await anext(chunks)
            scheduler._thread.shutdown()
            scheduler.restart_in_child()
            await write(model, "Go")
            await asyncio.wrap_future(scheduler._thread.submit(int))
            assert scheduler._batcher._network.pool.held_slots == 0


async def test_torchs_default_dtype_is_no_matter():
    network = byte_network()
    torch.set_default_dtype(torch.bfloat16)
    try:
        with byte_model(network) as model:
            assert await write(model, "Go") == write_plainly(network, "Go")
    finally:
        torch.set_default_dtype(torch.float32)


async def test_after_a_burst_only_the_prefix_cache_keeps_memory_and_it_is_still_right():
    network, limit, prompts = byte_network(), 2**15, [f"{n}{RULES}" for n in range(16)]
    with byte_model(network, kv_cache_bytes=limit) as model:
        await asyncio.gather(*(write(model, prompt) for prompt in prompts))
        await asyncio.wrap_future(model._scheduler._thread.submit(int))
        assert 0 < model._scheduler._batcher._network.pool.allocated_bytes <= limit
        before = model.timings().reused_tokens
        assert await write(model, prompts[-1]) == write_plainly(network, prompts[-1])
        assert model.timings().reused_tokens - before == len(RULES) + 1


@pytest.mark.parametrize("sampling", [{}, {"temperature": 1, "top_p": 0.9}])
@torch.inference_mode()
def test_more_turns_take_no_more_operations_but_for_their_random_numbers(sampling):
    with byte_model() as model:
        few, many = (operations_of_a_step(model, count, **sampling) for count in (2, 32))
    assert set(many - few) == ({"uniform_"} if sampling else set())


@pytest.mark.parametrize("options", [{"running_kv_bytes": -1}, {"drafts": 1}, {"int8": True}])
def test_a_bad_option_is_refused_by_name(options):
    with pytest.raises(UserError, match=next(iter(options))):
        byte_model(**options)
