"""The model alone: transformers' greedy `generate`, and a forgiving reader of its calls.

The reader is generous, so that the model loses nothing to a strict parser. It takes arguments
written as a string of JSON, raw newlines in strings, an array of calls, and a missing closing tag.
It knows only the `<tool_call>` JSON that granite, Qwen and SmolLM2 write.
"""

import json
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, Final, NamedTuple

import torch
from tqdm import tqdm  # type: ignore[import-untyped]
from transformers import StoppingCriteriaList

from benchmarks.accuracy.records import Call, Output
from benchmarks.accuracy.store import Store, digest

UNREADABLE: Final = Call("", {})
_BATCH_SIZE: Final = 16
_LONG_PROMPT: Final = 700  # in a padded batch, attention over longer ones is slower than one by one
_DECODER: Final = json.JSONDecoder(strict=False)


class Question(NamedTuple):
    tokens: Sequence[int]
    max_tokens: int

    @property
    def key(self) -> str:
        return digest(list(self.tokens), self.max_tokens)


class Alone:
    """`load` gives a network and its tokenizer, and is called only if something isn't saved."""

    def __init__(self, store: Store[Output], load: Callable[[], tuple[Any, Any]]) -> None:
        self._store = store
        self._load = cache(load)

    def outputs(self, questions: Sequence[Question]) -> list[Output]:
        missing = {q.key: q for q in questions if q.key not in self._store.saved}
        # Prompts of like length share a batch, so that little of it is padding.
        queue = sorted(missing.values(), key=lambda question: len(question.tokens))
        with tqdm(total=len(queue), desc="alone", disable=not queue) as progress:
            while queue:
                size = _BATCH_SIZE if len(queue[:_BATCH_SIZE][-1].tokens) <= _LONG_PROMPT else 1
                batch, queue = queue[:size], queue[size:]
                for question, output in zip(batch, self._generate(batch), strict=True):
                    self._store.save(question.key, output)
                progress.update(len(batch))
        return [self._store.saved[question.key] for question in questions]

    def _generate(self, batch: Sequence[Question]) -> list[Output]:
        network, tokenizer = self._load()
        named = network.generation_config.eos_token_id
        stops = {tokenizer.eos_token_id, *([named] if isinstance(named, int) else named or ())}
        prompts = {"input_ids": [list(question.tokens) for question in batch]}
        inputs = tokenizer.pad(prompts, padding_side="left", return_tensors="pt").to(network.device)
        width = inputs["input_ids"].shape[1]
        limits = torch.tensor([question.max_tokens for question in batch], device=network.device)
        spent: Any = lambda ids, _scores, **_: ids.shape[1] - width >= limits  # noqa: E731
        rows = network.generate(
            **inputs,
            do_sample=False,
            max_new_tokens=int(limits.max()),
            stopping_criteria=StoppingCriteriaList([spent]),
            eos_token_id=sorted(stops),
            pad_token_id=tokenizer.pad_token_id,
        )
        outputs = []
        for question, row in zip(batch, rows[:, width:].tolist(), strict=True):
            tokens = row[: question.max_tokens]
            end = next((at for at, token in enumerate(tokens) if token in stops), None)
            outputs.append(Output(tokenizer.decode(tokens[:end]), cut_off=end is None))
        return outputs


def read_calls(text: str) -> list[Call]:
    """The calls in `text`, with `UNREADABLE` for each that can't be made out."""
    calls: list[Call] = []
    for block in text.split("<tool_call>")[1:]:
        value = _first_value(block)
        calls += map(_call, value if isinstance(value, list) else [value])
    return calls


def _call(value: Any) -> Call:
    if not isinstance(value, dict) or not isinstance(value.get("name"), str):
        return UNREADABLE
    arguments = value.get("arguments", value.get("parameters", {}))
    while isinstance(arguments, str):
        arguments = _first_value(arguments)
    return Call(value["name"], arguments) if isinstance(arguments, dict) else UNREADABLE


def _first_value(text: str) -> Any:
    try:
        return _DECODER.raw_decode(text.lstrip())[0]
    except ValueError:
        return None
