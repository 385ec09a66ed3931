"""The cost of a step, of a later turn's prompt, of runs in a batch, and of drafts that fail."""

import asyncio
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from statistics import median
from time import perf_counter
from timeit import repeat
from typing import Final

import torch

from agentgrammar.grammar import json_schema, text
from agentgrammar.messages import AssistantMessage, UserMessage
from agentgrammar.models import TransformersModel
from agentgrammar.models.prompts.chat import Chat, Prompt
from agentgrammar.turns import Request, prepare
from benchmarks.accuracy.bench import greedy
from benchmarks.runtime.operations import operations_of_a_step
from benchmarks.runtime.subject import Figure, Subject, speedup, timed_tokens, words

_LONG_STRING: Final = json_schema({"type": "string", "minLength": 5000})
"""It needs a mask at every step, forces only its first quote, and can't end early."""


async def _story(model: TransformersModel, seed: int) -> Prompt:
    return await model.encode(Chat("", [UserMessage(f"Tell a story about {words(25, seed)}.")]))


async def step(subject: Subject) -> list[Figure]:
    ours, theirs = [], []

    def note_time(_: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        times.append(perf_counter())
        return scores

    with subject.model(drafts=False) as model:
        for seed in range(4):
            prompt, times = await _story(model, seed), []
            arrivals = await timed_tokens(model, prompt, _LONG_STRING, 17)
            ours += (later - earlier for earlier, later in pairwise(arrivals[1:]))
            subject.generate(
                prompt, min_new_tokens=16, max_new_tokens=16, logits_processor=[note_time]
            )
            theirs += (later - earlier for earlier, later in pairwise(times))
    limit = f"{1000 * _reading_seconds(subject):.1f} ms"
    return [
        speedup("A pass over one token, beside plain `generate`", 1, median(ours), median(theirs)),
        Figure("The limit of a pass: reading the weights once, at 16 bits each", "-", limit, True),
    ]


def _reading_seconds(subject: Subject) -> float:
    weights = torch.ones(subject.network.num_parameters() // 2, device=subject.network.device)
    return min(repeat(lambda: weights.sum().item(), number=1, repeat=10))


async def prose(subject: Subject, runs: int) -> Figure:
    asked = (UserMessage(f"Tell a story about {words(3, seed)}.") for seed in range(max(runs, 4)))
    requests = [Request([one], settings=greedy(64)) for one in asked]
    return await beside_no_drafts(subject, "free prose", requests, runs)


async def beside_no_drafts(
    subject: Subject, kind: str, requests: Sequence[Request], runs: int
) -> Figure:
    """The prompts are cached, so that they can't hide a loss.

    A machine drifts by more than the target allows, so the two sides take their steps in turn.
    """

    async def seconds(model: TransformersModel, batch: Sequence[Request]) -> float:
        turns, before = [await prepare(model, request) for request in batch], model.timings()
        await asyncio.gather(*(turn.reply() for turn in turns))
        after = model.timings()
        in_engine = after.engine_seconds - before.engine_seconds
        return after.model_seconds - before.model_seconds + in_engine

    rounds = []
    with (
        ThreadPoolExecutor(1) as thread,
        subject.model() as drafting,
        subject.model(drafts=False) as plain,
    ):
        for model in (drafting, plain):
            _step_on(thread, model)
        for start in range(0, len(requests), runs):
            batch = requests[start : start + runs]
            _, *cached = [
                await asyncio.gather(seconds(drafting, batch), seconds(plain, batch))
                for _ in range(3)
            ]
            rounds += cached
    ours, theirs = map(sum, zip(*rounds, strict=True))
    who = "One run" if runs == 1 else f"A batch of {runs}"
    return speedup(f"{who}, writing {kind}, beside no drafts", 0.97, ours, theirs)


def _step_on(thread: ThreadPoolExecutor, model: TransformersModel) -> None:
    batcher = model._scheduler._batcher
    take_step = batcher.step
    batcher.step = lambda turns: thread.submit(take_step, turns).result()


def operations(subject: Subject) -> Figure:
    with subject.model(drafts=False) as model:
        few, many = (operations_of_a_step(model, runs).total() for runs in (2, 32))
    result = f"{many / few:.2f}× ({many:,} and {few:,})"
    measure = "Tensor operations in a step, 32 runs beside 2"
    return Figure(measure, "at most 1.1×", result, many <= 1.1 * few)


async def second_turn(subject: Subject, kind: str) -> Figure:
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
    measure = f"First token of {kind} that adds {after - before} tokens to {before:,}"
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
