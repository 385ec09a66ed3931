"""Picks the next token from the logits and the grammar's mask, on the logits' device.

The mask comes first. Were top-k or top-p to go before it, they could leave no allowed token.
Nothing here reads a tensor's value, so a GPU is never waited for.
"""

from collections.abc import Sequence
from typing import Any, Final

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

from agentgrammar.models.local.device import upload_integers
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
    """Scores in float32, with -inf for the tokens that `bitmask`, on the same device, forbids.

    One row of logits may go with several rows of `bitmask`.
    """
    bits = 1 << torch.arange(8, dtype=torch.uint8, device=bitmask.device)
    forbidden = (bitmask.view(torch.uint8)[..., None] & bits).flatten(1) == 0
    return torch.where(forbidden[:, : logits.shape[1]], -torch.inf, logits.float())


class Sampler:
    """Picks the tokens of one turn."""

    def __init__(self, sampling: Sampling) -> None:
        self._temperature = sampling.temperature
        penalty = float(sampling.repetition_penalty)
        self._penalty: Any = RepetitionPenaltyLogitsProcessor(penalty) if penalty != 1 else None
        self._filters: list[Any] = [
            warper(value)
            for warper, name in _FILTERS
            if (value := getattr(sampling, name)) != getattr(_NO_FILTERS, name)
        ]
        self._seed = sampling.seed
        self._generator: torch.Generator | None = None

    def sample(self, scores: torch.Tensor, seen: Sequence[int]) -> torch.Tensor:
        """A tensor of one token. `scores` is a masked row, and `seen` holds the tokens so far."""
        if self._penalty:
            scores = self._penalty(upload_integers(seen, scores.device)[None], scores)
        best, token = scores.max(-1)
        if self._temperature:
            # With the best score at 0, even a tiny temperature can't overflow.
            scores = (scores - best) / min(
                max(self._temperature, _TEMPERATURES[0]), _TEMPERATURES[1]
            )
            for narrow in self._filters:
                scores = narrow(None, scores)
            token = (scores + self._gumbel_noise(scores)).argmax(-1)
        return token.where(best.isfinite(), NO_TOKEN)

    def _gumbel_noise(self, like: torch.Tensor) -> torch.Tensor:
        """The highest score with this added is a draw from the softmax, and never a masked one."""
        if self._generator is None:  # of its own, so that other runs can't disturb a seeded one
            self._generator = torch.Generator(like.device)
            if self._seed is None:
                self._generator.seed()
            else:
                self._generator.manual_seed(self._seed % 2**64)
        uniform = torch.empty_like(like).uniform_(generator=self._generator)
        return uniform.clamp_min_(torch.finfo(like.dtype).tiny).log_().neg_().log_().neg_()
