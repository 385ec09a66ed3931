"""Counts tensor operations. On a GPU each is a launch, and those bound a small model's speed."""

from collections import Counter
from typing import Any

from torch.utils._python_dispatch import TorchDispatchMode

from agentgrammar.grammar import regex
from agentgrammar.models import Sampling, TransformersModel
from agentgrammar.models.local.decoding import Decoding


class Operations(TorchDispatchMode):
    """Those of this thread, by name, while it is entered."""

    def __init__(self) -> None:
        super().__init__()
        self.counts = Counter[str]()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.counts[func.__name__.partition(".")[0]] += 1
        return func(*args, **kwargs or {})


def operations_of_a_step(model: TransformersModel, runs: int, **settings: Any) -> Counter[str]:
    """Masks and sampling included, for runs of unlike lengths that are all past their prompts."""
    batcher, sampling = model._scheduler._batcher, Sampling(**settings)
    prompts = ([3 + number] * (8 + number % 4) for number in range(runs))
    turns = [Decoding(model.engine, prompt, regex("[ -~]{999}"), sampling) for prompt in prompts]
    while any(turn.context.read < turn.prompt_length for turn in turns):
        batcher.step(turns)
    with Operations() as operations:
        batcher.step(turns)
    for turn in turns:
        batcher.release(turn)
    return operations.counts
