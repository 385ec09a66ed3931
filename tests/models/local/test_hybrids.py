"""Models with recurrent layers are batched, reuse saved states, and roll drafts back."""

import asyncio

import pytest
from transformers.cache_utils import LinearAttentionLayer

from agentgrammar.grammar import regex
from tests.models.networks import (
    RULES,
    byte_model,
    byte_network,
    check_against_the_plain_path,
    drafting,
    write,
    write_plainly,
)

HYBRIDS = {
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "qwen3_5_text": {
        "layer_types": ["linear_attention", "full_attention"],
        "linear_key_head_dim": 8,
        "linear_value_head_dim": 8,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 2,
    },
    "granitemoehybrid": {
        "layer_types": ["mamba", "attention"],
        "mamba_n_heads": 4,
        "mamba_d_state": 8,
        "mamba_chunk_size": 16,
        "num_local_experts": 0,
        "shared_intermediate_size": 16,
    },
    "nemotron_h": {
        "hybrid_override_pattern": "M-*",
        "num_hidden_layers": 3,
        "mamba_num_heads": 4,
        "mamba_head_dim": 8,
        "n_groups": 1,
        "ssm_state_size": 8,
        "chunk_size": 16,
    },
}
NEEDS_ROLLBACK = pytest.mark.skipif(
    "recurrent_states_to_keep"
    not in LinearAttentionLayer.activate_past_recording.__code__.co_varnames,
    reason="this release of transformers can't roll a recurrent state back",
)


@pytest.fixture(params=HYBRIDS)
def network(request):
    return byte_network(request.param, **HYBRIDS[request.param])


async def test_a_hybrid_writes_what_the_plain_path_does(network):
    timings = await check_against_the_plain_path(network)
    assert timings.reused_tokens > 2 * len(RULES)


async def test_a_later_turn_goes_on_from_a_saved_state_even_if_the_end_is_rewritten(network):
    first, second = f"{RULES * 2}Reply:", f"{RULES * 2}Earlier reply: none. Reply:"
    with byte_model(network) as model:
        for prompt in (first, second):
            assert await write(model, prompt) == write_plainly(network, prompt)
        assert model.timings().reused_tokens >= len(first) - 12


async def test_turns_share_their_passes_and_their_prefix(network):
    prompts = [f"{RULES}Question {n}{'?' * 30}" for n in range(6)]
    with byte_model(network) as model:
        texts = await asyncio.gather(*(write(model, prompt) for prompt in prompts))
        assert texts == [write_plainly(network, prompt) for prompt in prompts]
        assert model.timings().forward_passes < 6 * 12 / 2
        assert model.timings().reused_tokens >= 4 * len(RULES)


@NEEDS_ROLLBACK
async def test_a_wrong_draft_is_rolled_back(network, monkeypatch):
    expected = write_plainly(network, RULES, "?" * 20)
    with byte_model(network) as model:
        drafting(monkeypatch, expected, wrong_every=3)
        assert await write(model, RULES, regex("[a-z]{20}")) == expected
        assert 0 < model.timings().accepted_tokens < model.timings().drafted_tokens
        assert await write(model, RULES + expected) == write_plainly(network, RULES + expected)
