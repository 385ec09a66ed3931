"""The cost of a step, of a later turn's prompt, and of runs in a batch."""

import asyncio
from itertools import pairwise
from statistics import median
from time import perf_counter
from typing import Final

import torch

from agentgrammar.grammar import json_schema, text
from agentgrammar.messages import AssistantMessage, UserMessage
from agentgrammar.models import TransformersModel
from agentgrammar.models.prompts.chat import Chat, Prompt
from benchmarks.runtime.subject import Figure, Subject, speedup, timed_tokens, words

_LONG_STRING: Final = json_schema({"type": "string", "minLength": 5000})
"""It needs a mask at every step, forces only its first quote, and can't end early."""


async def _story(model: TransformersModel, seed: int) -> Prompt:
    return await model.encode(Chat("", [UserMessage(f"Tell a story about {words(25, seed)}.")]))


async def step(subject: Subject) -> Figure:
    ours, theirs = [], []

    def note_time(_: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        times.append(perf_counter())
        return scores

    with subject.model() as model:
        for seed in range(4):
            prompt, times = await _story(model, seed), []
            arrivals = await timed_tokens(model, prompt, _LONG_STRING, 17)
            ours += (later - earlier for earlier, later in pairwise(arrivals[1:]))
            subject.generate(
                prompt, min_new_tokens=16, max_new_tokens=16, logits_processor=[note_time]
            )
            theirs += (later - earlier for earlier, later in pairwise(times))
    return speedup("A constrained step, beside plain `generate`", 1, median(ours), median(theirs))


async def second_turn(subject: Subject) -> Figure:
    async def first_token(model: TransformersModel, chat: Chat) -> float:
        began = perf_counter()
        await timed_tokens(model, await model.encode(chat), text(), 1)
        return perf_counter() - began

    ours, theirs = [], []
    with subject.model() as reusing, subject.model(kv_cache_bytes=0) as rereading:
        for seed in range(2):
            first = Chat(words(900, seed), [UserMessage(words(86, seed))])
            more = [AssistantMessage(words(30, seed)), UserMessage(words(59, seed))]
            second = Chat(first.instructions, [*first.messages, *more])
            before, after = [len((await reusing.encode(chat)).tokens) for chat in (first, second)]
            await first_token(reusing, first)
            ours.append(await first_token(reusing, second))
            theirs.append(await first_token(rereading, second))
    measure = f"First token of a turn that adds {after - before} tokens to {before:,}"
    return speedup(f"{measure}, beside no reuse", 5, median(ours), median(theirs))


async def eight_runs(subject: Subject) -> Figure:
    async def seconds(*prompts: Prompt) -> float:
        began = perf_counter()
        await asyncio.gather(*(timed_tokens(model, each, _LONG_STRING, 32) for each in prompts))
        return perf_counter() - began

    together, in_turn = [], []
    with subject.model(kv_cache_bytes=0) as model:  # or each side would reuse the other's prompts
        prompts = [await _story(model, seed) for seed in range(8)]
        for half in (prompts[:4], prompts[4:]):
            together.append(await seconds(*prompts))
            in_turn += [await seconds(prompt) for prompt in half]
    measure = f"Eight runs at once ({len(prompts[0].tokens)} tokens in, 32 out), beside one by one"
    return speedup(measure, 2.5, median(together), sum(in_turn))
