"""Sampling: the mask goes first, and the generation config fills what the settings leave."""

from collections import Counter

import numpy as np
import pytest
import torch
from transformers import GenerationConfig

from agentgrammar import ModelError, ModelSettings
from agentgrammar.models.sampling import Sampler

LOGITS = torch.tensor([[50.0, 2.0, 1.5, 1.0, 0.0]])
ALL_BUT_THE_BEST = np.array([[0b11110]], np.int32)


def draws(settings=None, seen=(0,), count=300, **config):
    sampler = Sampler(ModelSettings(seed=1, **settings or {}), GenerationConfig(**config))
    return [sampler.sample(LOGITS, ALL_BUT_THE_BEST, seen) for _ in range(count)]


@pytest.mark.parametrize(
    ("settings", "config", "tokens"),
    [
        ({}, {}, {1}),
        ({}, {"do_sample": True}, {1, 2, 3, 4}),
        ({}, {"do_sample": True, "top_k": 2}, {1, 2}),
        ({}, {"do_sample": True, "min_p": 0.3}, {1, 2, 3}),
        ({"temperature": 0}, {"do_sample": True}, {1}),
        ({"temperature": 1e-300}, {}, {1}),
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


def test_broken_logits_are_an_error_and_not_a_token():
    sampler = Sampler(ModelSettings(), GenerationConfig())
    with pytest.raises(ModelError, match="no finite score"):
        sampler.sample(LOGITS * torch.nan, ALL_BUT_THE_BEST, [0])
