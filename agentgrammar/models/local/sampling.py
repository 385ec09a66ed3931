"""Picks the next tokens of a batch from its logits and its grammars' masks, on the logits' device.

The mask comes first. Were top-k or top-p to go before it, they could leave no allowed token.
Nothing here reads a tensor's value, so a GPU is never waited for.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Final

import numpy as np
import torch
from transformers import (
    EpsilonLogitsWarper,
    EtaLogitsWarper,
    MinPLogitsWarper,
    RepetitionPenaltyLogitsProcessor,
    TopKLogitsWarper,
    TopPLogitsWarper,
    TypicalLogitsWarper,
)

from agentgrammar.models.local.device import upload_array, upload_integers
from agentgrammar.models.sampling import Sampling

NO_TOKEN: Final = -1
"""Sampled where no allowed token has a finite score."""

_TEMPERATURES: Final = (1e-30, 1e30)  # what float32 can divide by
_NO_FILTERS: Final = Sampling()
# In the order of transformers' `generate`.
_FILTERS: Final = (
    (TopKLogitsWarper, "top_k"),
    (TopPLogitsWarper, "top_p"),
    (MinPLogitsWarper, "min_p"),
    (TypicalLogitsWarper, "typical_p"),
    (EpsilonLogitsWarper, "epsilon_cutoff"),
    (EtaLogitsWarper, "eta_cutoff"),
)


def masked(logits: torch.Tensor, bitmask: torch.Tensor) -> torch.Tensor:
    """Scores in float32, with -inf for the tokens that `bitmask`, on the same device, forbids."""
    bits = 1 << torch.arange(8, dtype=torch.uint8, device=bitmask.device)
    forbidden = (bitmask.view(torch.uint8)[..., None] & bits).flatten(1) == 0
    return torch.where(forbidden[:, : logits.shape[1]], -torch.inf, logits.float())


class Sampler:
    """One turn's settings and random numbers. `seen` is its list of tokens, which grows."""

    def __init__(self, sampling: Sampling, seen: Sequence[int]) -> None:
        self.settings: Final = replace(sampling, max_tokens=0, seed=None, values=None, hints=None)
        """Turns for which these are equal are sampled in one call."""
        self.is_greedy: Final = not sampling.temperature and sampling.repetition_penalty == 1
        self.seen: Final = seen
        self._seed = sampling.seed
        self._generator: torch.Generator | None = None

    def fill_uniformly(self, row: torch.Tensor) -> None:
        if self._generator is None:  # of its own, so that other runs can't disturb a seeded one
            self._generator = torch.Generator(row.device)
            if self._seed is None:
                self._generator.seed()
            else:
                self._generator.manual_seed(self._seed % 2**64)
        row.uniform_(generator=self._generator)


def resampled(
    likeliest: torch.Tensor, scores: torch.Tensor, rows: torch.Tensor, samplers: Sequence[Sampler]
) -> torch.Tensor:
    """Each sampler's token from its one of the `rows` of `scores`: the `likeliest`, if greedy."""
    alike: dict[Sampling, list[int]] = {}
    for number, sampler in enumerate(samplers):
        if not sampler.is_greedy:
            alike.setdefault(sampler.settings, []).append(number)
    for numbers in alike.values():
        places = upload_integers(numbers, scores.device)
        drawn = _sample(scores.index_select(0, rows[places]), [samplers[n] for n in numbers])
        likeliest = likeliest.index_copy(0, places, drawn)
    return likeliest


def _sample(scores: torch.Tensor, samplers: Sequence[Sampler]) -> torch.Tensor:
    settings = samplers[0].settings
    if settings.repetition_penalty != 1:
        longest = np.arange(max(len(sampler.seen) for sampler in samplers))
        seen = np.stack([np.take(sampler.seen, longest, mode="clip") for sampler in samplers])
        penalise: Any = RepetitionPenaltyLogitsProcessor(float(settings.repetition_penalty))
        scores = penalise(upload_array(seen, scores.device), scores)
    if not settings.temperature:
        return scores.argmax(-1)
    # With the best score at 0, even a tiny temperature can't overflow.
    temperature = min(max(settings.temperature, _TEMPERATURES[0]), _TEMPERATURES[1])
    scores = (scores - scores.amax(-1, keepdim=True)) / temperature
    for warper, name in _FILTERS:
        if (value := getattr(settings, name)) != getattr(_NO_FILTERS, name):
            scores = warper(value)(None, scores)  # type: ignore[arg-type]
    # The highest score with Gumbel noise added is a draw from the softmax, and never a masked one.
    noise = torch.empty_like(scores)
    for sampler, row in zip(samplers, noise.unbind(), strict=True):
        sampler.fill_uniformly(row)
    noise.clamp_min_(torch.finfo(noise.dtype).tiny).log_().neg_().log_().neg_()
    return (scores + noise).argmax(-1)
