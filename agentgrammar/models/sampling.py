"""Picks the next token from the logits and the grammar's mask.

The mask comes first. Were top-k or top-p to go before it, they could leave no allowed token.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import (
    EpsilonLogitsWarper,
    EtaLogitsWarper,
    GenerationConfig,
    MinPLogitsWarper,
    RepetitionPenaltyLogitsProcessor,
    TopKLogitsWarper,
    TopPLogitsWarper,
    TypicalLogitsWarper,
)

from agentgrammar.errors import ModelError
from agentgrammar.settings import ModelSettings


class Sampler:
    """The sampling of one turn: `settings`, and the model's `config` for what they leave unset."""

    def __init__(self, settings: ModelSettings, config: GenerationConfig) -> None:
        def setting(name: str, default: float) -> Any:
            values = (getattr(settings, name, None), getattr(config, name, None), default)
            return next(value for value in values if value is not None)

        # Asking for top-k or top-p is asking to sample, even of a model that is greedy by default.
        asked = any(v is not None for v in (settings.temperature, settings.top_k, settings.top_p))
        self._temperature = setting("temperature", 1) if asked or config.do_sample else 0
        penalty = float(setting("repetition_penalty", 1))
        self._penalty: Any = RepetitionPenaltyLogitsProcessor(penalty) if penalty != 1 else None
        # In the order of transformers' `generate`, each with the value that turns it off.
        filters = (
            (TopKLogitsWarper, "top_k", 0),
            (TopPLogitsWarper, "top_p", 1),
            (MinPLogitsWarper, "min_p", 0),
            (TypicalLogitsWarper, "typical_p", 1),
            (EpsilonLogitsWarper, "epsilon_cutoff", 0),
            (EtaLogitsWarper, "eta_cutoff", 0),
        )
        self._filters: list[Any] = [
            warper(setting(name, off)) for warper, name, off in filters if setting(name, off) != off
        ]
        # A generator of its own, so that concurrent runs can't disturb a seeded one.
        self._generator = torch.Generator()
        if settings.seed is None:
            self._generator.seed()
        else:
            self._generator.manual_seed(settings.seed % 2**64)

    def sample(self, logits: torch.Tensor, bitmask: NDArray[np.int32], seen: Sequence[int]) -> int:
        """`logits` is one row of floats on the CPU, and `seen` holds the tokens before it."""
        bits = np.unpackbits(bitmask.view(np.uint8), count=logits.shape[-1], bitorder="little")
        scores = logits.masked_fill(torch.from_numpy(bits == 0), -torch.inf)
        if self._penalty:
            scores = self._penalty(torch.tensor([seen]), scores)
        best = scores.max()
        if not best.isfinite():
            raise ModelError(
                "the model gave no finite score to any allowed token; if it runs in float16, "
                "try dtype='bfloat16' or dtype='float32'"
            )
        if not self._temperature:
            return int(scores.argmax())
        # With the best score at 0, even a tiny temperature can't overflow.
        scores = (scores - best).double() / self._temperature
        for narrow in self._filters:
            scores = narrow(None, scores)
        return int(torch.multinomial(scores.softmax(-1), 1, generator=self._generator))
