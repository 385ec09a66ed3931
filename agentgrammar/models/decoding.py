"""One turn of a local model, a token at a time: forward pass, mask, sample, parse.

A `Decoding` holds all the state of its turn, so the steps of many turns can interleave on one
model. Its methods block, and belong on the model's thread.
"""

import inspect
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from agentgrammar.engine import Engine
from agentgrammar.engine.spans import SpanReader
from agentgrammar.errors import ModelError
from agentgrammar.grammar import Grammar
from agentgrammar.models.base import Step
from agentgrammar.models.sampling import Sampler


@dataclass(slots=True)
class Timings:
    """Where a model's thread has spent its time, over all runs."""

    engine_seconds: float = 0.0
    """Compiling grammars, computing masks and parsing."""
    model_seconds: float = 0.0
    """Forward passes and sampling."""


class Network:
    """A causal language model's forward pass, whatever its architecture calls its arguments."""

    def __init__(self, model: Any) -> None:
        self._model = model
        accepted = inspect.signature(model.forward).parameters
        names = (name for name in ("cache", "cache_params") if name in accepted)
        self._cache_name = next(names, "past_key_values")
        # Without it, a long prompt's logits take more memory than a small model does.
        self._options = {"logits_to_keep": 1} if "logits_to_keep" in accepted else {}

    def forward(self, tokens: Sequence[int], cache: Any) -> tuple[torch.Tensor, Any]:
        """The logits after `tokens`, as one row on the CPU, and the cache that now holds them."""
        input_ids = torch.tensor([tokens], device=self._model.device)
        options = {**self._options, self._cache_name: cache}
        output = self._model(input_ids=input_ids, use_cache=True, **options)
        return output.logits[:, -1].to("cpu", torch.float32), output[self._cache_name]


class Decoding:
    def __init__(
        self,
        network: Network,
        engine: Engine,
        timings: Timings,
        prompt: Sequence[int],
        grammar: Grammar,
        sampler: Sampler,
    ) -> None:
        started = time.perf_counter()
        compiled = engine.compile(grammar)
        engine.prepare(compiled)  # circuits compile while the model reads the prompt
        self._matcher = compiled.matcher()
        self._reader = SpanReader(grammar, engine.vocabulary)
        timings.engine_seconds += time.perf_counter() - started
        self._network = network
        self._timings = timings
        self._sampler = sampler
        self._bitmask = np.zeros((1, -(-engine.vocabulary.size // 32)), np.int32)
        self._tokens = list(prompt)
        self._cached = 0
        self._cache: Any = None

    @torch.inference_mode()
    def step(self) -> Step:
        started = time.perf_counter()
        logits, self._cache = self._network.forward(self._tokens[self._cached :], self._cache)
        self._cached = len(self._tokens)
        forwarded = time.perf_counter()
        self._matcher.fill_bitmask(self._bitmask)
        masked = time.perf_counter()
        token = self._sampler.sample(logits, self._bitmask, self._tokens)
        sampled = time.perf_counter()
        step = self._accept(token)
        self._timings.model_seconds += (forwarded - started) + (sampled - masked)
        self._timings.engine_seconds += (masked - forwarded) + (time.perf_counter() - sampled)
        return step

    def _accept(self, token: int) -> Step:
        if not self._matcher.accept(token):
            raise ModelError(f"the grammar refused token {token}, which its mask allowed")
        self._tokens.append(token)
        pieces = self._reader.feed_token(token)
        if self._matcher.is_finished:
            return Step([*pieces, *self._reader.finish()], 1, finished=True)
        return Step(pieces, 1)
