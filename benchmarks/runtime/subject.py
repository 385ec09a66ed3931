"""One model's weights, to be driven through our runtime or through transformers' `generate`."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from time import perf_counter
from typing import Any, NamedTuple

import torch

from agentgrammar.grammar import Grammar
from agentgrammar.models import Prompt, Sampling, TokenChunk, TransformersModel
from agentgrammar.models.local.loading import load_model, load_tokenizer
from agentgrammar.models.local.openmp import dismiss_workers
from agentgrammar.turns import Request
from benchmarks.accuracy.records import Call
from benchmarks.report import rounded

_WORDS = ("river", "stone", "market", "winter", "lamp", "garden", "letter", "bridge", "horse")


@dataclass(frozen=True)
class Figure:
    measure: str
    target: str
    result: str
    met: bool

    @property
    def cell(self) -> str:
        return self.result if self.met else f"{self.result}, **missed**"


def speedup(measure: str, target: float, ours: float, theirs: float) -> Figure:
    """`ours` and `theirs` are times in seconds."""
    ratio = theirs / ours
    times = f"{rounded(ours)} s and {rounded(theirs)} s"
    return Figure(measure, f"{target:g}×", f"{ratio:.2f}× ({times})", ratio >= target)


class Case(NamedTuple):
    request: Request
    are_right: Callable[[Sequence[Call]], bool]


class Subject:
    def __init__(self, source: str) -> None:
        self.source = source
        self.tokenizer = load_tokenizer(source, {})
        self.network = load_model(source, {})
        """As transformers loads it, in our default dtype."""

    def model(self, *, plain_weights: bool = False, **options: Any) -> TransformersModel:
        source = load_model(self.source, {}) if plain_weights else self.source
        return TransformersModel(source, tokenizer=self.tokenizer, **options)

    def tensor(self, prompt: Prompt) -> torch.Tensor:
        return torch.tensor([prompt.tokens], device=self.network.device)

    def generate(self, prompt: Prompt, **options: Any) -> list[int]:
        """The new tokens of a greedy `generate`."""
        ids = self.tensor(prompt)
        mask = torch.ones_like(ids)
        output = self.network.generate(ids, attention_mask=mask, do_sample=False, **options)
        dismiss_workers()  # or they would slow the side that runs next
        return output[0, ids.shape[1] :].tolist()


def words(count: int, seed: int) -> str:
    """Text of `count` tokens, which shares no prefix to speak of with another seed's."""
    return " ".join(random.Random(seed).choices(_WORDS, k=count))


async def timed_tokens(
    model: TransformersModel, prompt: Prompt, grammar: Grammar, max_tokens: int
) -> list[float]:
    """For each token of a greedy turn, the seconds from the turn's start to its arrival."""
    began = perf_counter()
    chunks = model.generate(prompt, grammar, Sampling(max_tokens=max_tokens))
    return [perf_counter() - began async for chunk in chunks if isinstance(chunk, TokenChunk)]
