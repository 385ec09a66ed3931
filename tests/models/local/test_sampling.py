"""Sampling: the mask goes first, and the generation config fills what the settings leave."""

from collections import Counter

import pytest
import torch
from transformers import GenerationConfig

from agentgrammar import ModelSettings
from agentgrammar.models import Sampling
from agentgrammar.models.local.sampling import NO_TOKEN, Sampler, masked
from agentgrammar.models.local.weighing import Question, weighed_picks

LOGITS = torch.tensor([[50.0, 2.0, 1.5, 1.0, 0.0]])
ALL_BUT_THE_BEST = torch.tensor([[0b11110]], dtype=torch.int32)


def pick(sampler, logits=LOGITS):
    bitmask = ALL_BUT_THE_BEST.to(logits.device)
    return weighed_picks([Question(0, 1, sampler)], logits, bitmask)[0, 0]


def draws(settings=None, seen=(0,), count=300, **config):
    sampling = Sampling.of(
        ModelSettings(seed=1, **settings or {}), vars(GenerationConfig(**config))
    )
    sampler = Sampler(sampling, seen)
    return [int(pick(sampler)) for _ in range(count)]


@pytest.mark.parametrize(
    ("settings", "config", "tokens"),
    [
        ({}, {}, {1}),
        ({}, {"do_sample": True}, {1, 2, 3, 4}),
        ({}, {"do_sample": True, "top_k": 2}, {1, 2}),
        ({}, {"do_sample": True, "min_p": 0.3}, {1, 2, 3}),
        ({"temperature": 0}, {"do_sample": True}, {1}),
        ({"temperature": 1e-300}, {}, {1}),
        ({"temperature": 1e300}, {}, {1, 2, 3, 4}),
        ({"temperature": 2}, {}, {1, 2, 3, 4}),
        ({"top_k": 3}, {}, {1, 2, 3}),
        ({"top_k": 0}, {"do_sample": True, "top_k": 2}, {1, 2, 3, 4}),
        ({"top_p": 0.6}, {}, {1, 2}),
    ],
)
def test_filters_apply_to_the_allowed_tokens(settings, config, tokens):
    assert set(draws(settings, **config)) == tokens


def test_frequencies_follow_the_softmax_at_the_temperature():
    counts = Counter(draws({"temperature": 0.5}, count=2000))
    expected = (LOGITS[0, 1:] / 0.5).softmax(-1).tolist()
    assert [counts[token] / 2000 for token in range(1, 5)] == pytest.approx(expected, abs=0.03)


def test_the_configs_repetition_penalty_applies():
    assert draws(seen=[1], count=1, repetition_penalty=2.0) == [2]


def test_a_seed_repeats_whatever_else_draws_numbers():
    first = draws({"temperature": 1})
    torch.rand(3)
    assert draws({"temperature": 1}) == first


@pytest.mark.parametrize("temperature", [0, 1])
def test_broken_logits_give_no_token(temperature):
    sampler = Sampler(Sampling(temperature=temperature, top_p=0.9), [0])
    assert pick(sampler, LOGITS * torch.nan) == NO_TOKEN


def test_every_bit_of_every_row_masks_its_own_token():
    words = torch.randint(-(2**31), 2**31, (3, 4), generator=torch.Generator().manual_seed(0))
    scores = masked(torch.zeros(3, 125, dtype=torch.bfloat16), words.int())
    allowed = [[bool(row[t // 32] >> t % 32 & 1) for t in range(125)] for row in words.tolist()]
    assert scores.isfinite().tolist() == allowed


def test_nothing_reads_a_value_which_would_wait_for_a_gpu():
    """The meta device has shapes but no values."""
    sampling = Sampling(temperature=1, top_k=3, top_p=0.9, min_p=0.1, repetition_penalty=1.1)
    sampler = Sampler(sampling, [0])
    sampler._generator = torch.Generator()
    assert pick(sampler, LOGITS.to("meta")).is_meta
