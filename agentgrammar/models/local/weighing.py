"""Picks a token where constraints on values are in play, and weighs it against what they forbid.

A turn has three masks. The *required* one always holds. The *strict* one has every constraint, and
holds too unless the model clearly means to break one: so a stray draw can't spoil a call, and a
value that the model does mean is written out for our check to refuse. The *loose* one has none,
and only measures. As in `sampling.py`, nothing here reads a tensor's value.
"""

import math
from collections.abc import Sequence
from typing import Final

import torch

from agentgrammar.models.local.sampling import Sampler

REQUIRED, STRICT, LOOSE = range(3)

# If no token at all is as likely as this, the model means nothing in particular.
_LEAST_CLEAR: Final = math.log(0.01)
# The strict mask holds if it keeps the likeliest token, and this much of the probability.
_LEAST_KEPT: Final = math.log(0.5)


def weighed_pick(
    sampler: Sampler, logits: torch.Tensor, scores: torch.Tensor, seen: Sequence[int]
) -> torch.Tensor:
    """The token, the one that the model meant, and the token's log-probability, as floats.

    `scores` has `logits` under each of the three masks, or under just one if they are all alike.
    """
    totals, allowed = scores.logsumexp(-1), scores[REQUIRED, None]
    if len(scores) == 1:
        token = meant = sampler.sample(allowed, seen)
    else:
        best, likeliest = scores.max(-1)
        is_unclear = logits.float().log_softmax(-1).max() < _LEAST_CLEAR
        kept = totals[STRICT] - totals[REQUIRED]
        agrees = (best[STRICT] == best[REQUIRED]) & (kept >= _LEAST_KEPT)
        is_strict = agrees | (is_unclear & best[STRICT].isfinite())
        token = sampler.sample(scores[STRICT, None].where(is_strict, allowed), seen)
        meant = token.where(is_unclear | (best[LOOSE] == best[REQUIRED]), likeliest[LOOSE])
    log_probability = allowed[0].gather(0, token.clamp_min(0)) - totals[-1]
    return torch.cat([token.float(), meant.float(), log_probability])
