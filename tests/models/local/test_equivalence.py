"""Batching, prefix reuse and jump-forward change how much is computed, never what is written."""

import asyncio

import pytest
import torch

from agentgrammar import Agent, ModelSettings, OutputTruncated
from agentgrammar.grammar import regex
from agentgrammar.models import TransformersModel
from agentgrammar.models.local.planning import PROMPT_TOKENS_A_PASS
from tests.models.networks import (
    PATTERNS,
    PROMPTS,
    RULES,
    before_each_pass,
    byte_model,
    byte_network,
    check_against_the_plain_path,
    chunks_of,
    tiny_network,
    write,
    write_plainly,
)
from tests.scripts import tokenizer_with

MIXED_LAYERS = {"sliding_window": 6, "layer_types": ["sliding_attention", "full_attention"]}
PACKED = {
    "llama": ("llama", {"num_attention_heads": 4, "num_key_value_heads": 2}),
    "qwen3": ("qwen3", {}),
    "gemma3": ("gemma3_text", MIXED_LAYERS),
    "gemma2, capped scores": ("gemma2", {**MIXED_LAYERS, "attn_logit_softcapping": 0.5}),
    "gpt-oss, sinks": ("gpt_oss", {**MIXED_LAYERS, "num_local_experts": 4}),
    "gpt2": ("gpt2", {}),
    "gemma4, shared keys": (
        "gemma4_text",
        {
            "num_hidden_layers": 4,
            "num_kv_shared_layers": 2,
            "sliding_window": 6,
            "layer_types": ["sliding_attention", "full_attention"] * 2,
            "global_head_dim": 8,
            "hidden_size_per_layer_input": 4,
            "vocab_size_per_layer_input": 512,
        },
    ),
}
SERIAL = {
    "recurrent": ("mamba", {}),
    "alibi": ("bloom", {}),
    "dynamic rope": (
        "llama",
        {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}},
    ),
}


@pytest.mark.parametrize("name", PACKED)
async def test_packed_models_write_what_the_plain_path_does(name):
    architecture, options = PACKED[name]
    timings = await check_against_the_plain_path(byte_network(architecture, **options))
    assert timings.reused_tokens > sum(map(len, PROMPTS))
    assert timings.forward_passes < 2 * "".join(PATTERNS).count("?")


@pytest.mark.parametrize("name", SERIAL)
async def test_models_that_cannot_be_packed_do_too(name):
    architecture, options = SERIAL[name]
    network = byte_network(architecture, **options)
    usual = network.config._attn_implementation
    timings = await check_against_the_plain_path(network)
    assert timings.reused_tokens == 0
    assert network.config._attn_implementation == usual


@pytest.mark.parametrize("name", ["gemma3", "gemma2, capped scores"])
def test_a_loaded_model_still_works_for_its_owner(name):
    network = byte_network(PACKED[name][0], **PACKED[name][1])
    inputs = torch.arange(3, 27).view(2, 12)
    padding = (torch.arange(12) >= torch.tensor([[0], [3]])).long()
    before = network(inputs, attention_mask=padding).logits
    with byte_model(network):
        assert torch.equal(network(inputs, attention_mask=padding).logits, before)


@pytest.mark.parametrize(
    ("architecture", "options"), [("gpt2", {}), ("gemma3_text", {"sliding_window": 4})]
)
def test_greedy_text_is_what_generate_gives(architecture, options):
    tokenizer = tokenizer_with()
    network = tiny_network(architecture, initializer_range=1.0, **options)
    question = [{"role": "user", "content": "Go."}]
    inputs = tokenizer.apply_chat_template(
        question, add_generation_prompt=True, return_tensors="pt"
    )
    expected = network.generate(**inputs, max_new_tokens=8)[0, inputs["input_ids"].shape[1] :]
    with (
        TransformersModel(network, tokenizer=tokenizer) as model,
        pytest.raises(OutputTruncated, match="after 8 tokens") as caught,
    ):
        Agent(model).run_sync("Go.", model_settings=ModelSettings(max_tokens=8))
    assert caught.value.messages[-1].content == tokenizer.decode(expected)


async def test_a_long_prompt_is_read_in_parts_and_a_long_reply_outgrows_its_cache():
    network, prompt, passes = byte_network(), RULES * 9, []
    with byte_model(network) as model, before_each_pass(network, passes.append):
        text = await write(model, prompt, regex("[a-z]{2}-{300}[a-z]{4}"))
    assert text == write_plainly(network, prompt, "??" + "-" * 300 + "????")
    assert passes[:2] == [prompt[:PROMPT_TOKENS_A_PASS], prompt[PROMPT_TOKENS_A_PASS:]]


async def test_forced_tokens_share_a_pass_and_those_at_the_end_need_none():
    network, passes = byte_network(), []
    with byte_model(network) as model, before_each_pass(network, passes.append):
        text = await write(model, "Go", regex("one: [a-z], two: [a-z] and no more"))
        assert passes == ["Goone: ", f"{text[5]}, two: "]
        assert model.timings().forced_tokens == len(text) - 2 + 1  # with the stop token
        assert await write(model, "Go", regex("certain")) == "certain"
        assert len(passes) == 2


@pytest.mark.parametrize(("limit", "reason"), [(3, "length"), (7, "length"), (8, "stop")])
async def test_forced_tokens_count_against_the_limit(limit, reason):
    with byte_model() as model:
        turn = chunks_of(model, "Go", regex("[a-z]forced"), max_tokens=limit)
        *tokens, stop = [chunk async for chunk in turn]
    assert (len(tokens), stop.reason) == (limit, reason)


async def test_turns_that_start_together_read_their_common_prefix_once():
    with byte_model() as model:
        await asyncio.gather(*(write(model, f"{RULES}{n}", regex("[a-z]")) for n in range(8)))
        assert model.timings().read_tokens == len(RULES) + 8


@pytest.mark.parametrize(("kv_cache_bytes", "read_again"), [(2**20, 1), (0, len(RULES))])
async def test_the_same_prompt_again_reads_only_its_last_token(kv_cache_bytes, read_again):
    with byte_model(kv_cache_bytes=kv_cache_bytes) as model:
        first, second = [await write(model, RULES, regex("[a-z]")) for _ in range(2)]
        assert first == second
        assert model.timings().read_tokens == len(RULES) + read_again
