"""What runs leave behind once they have ended or been cancelled, and what a queued run holds."""

import asyncio
import ctypes
import gc
import platform
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Final

import psutil

from agentgrammar import Agent, ModelSettings, OutputTruncated
from agentgrammar.models import ScriptedModel
from benchmarks.runtime.subject import Figure, Subject, words

_AT_ONCE: Final = 10
_CROWD: Final = 50_000
_SCRIPT: Final = [
    '<tool_call>\n{"name": "double", "arguments": {"n": 2}}\n</tool_call>',
    "It is 4.",
]


def double(n: int) -> int:
    """Doubles a number."""
    return 2 * n


def _resident() -> int:
    """Without the free pages that glibc keeps, which come and go by tens of megabytes."""
    gc.collect()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
    return psutil.Process().memory_info().rss


async def _run(agent: Agent, prompt: str, *, cancel: bool) -> None:
    """To its end, or until its first event."""
    begun = asyncio.Event()

    async def consume() -> None:
        with suppress(OutputTruncated):
            async for _ in agent.stream(prompt):
                begun.set()

    task = asyncio.create_task(consume())
    task.add_done_callback(lambda _: begun.set())
    if cancel:
        await begun.wait()
        task.cancel()
    with suppress(asyncio.CancelledError):
        await task


async def _growth(
    kind: str, run: Callable[[int], Awaitable[None]], warm_up: int, count: int
) -> Figure:
    """Less than 1% of the process counts as none: the allocator alone swings by that much."""

    async def sizes(numbers: range) -> list[int]:
        after_each = []
        for start in numbers[::_AT_ONCE]:
            await asyncio.gather(*map(run, range(start, start + _AT_ONCE)))
            after_each.append(_resident())
        await asyncio.sleep(1)  # for threads that are ending
        return after_each

    def counts() -> tuple[int, int]:
        return threading.active_count(), len(asyncio.all_tasks())

    early, before = await sizes(range(warm_up)), counts()
    late, after = await sizes(range(warm_up, warm_up + count)), counts()
    grown = max(late[-2:]) - max(early)
    threads, tasks = (now - then for now, then in zip(after, before, strict=True))
    return Figure(
        f"Growth over {count:,} {kind} runs, a third of them cancelled",
        "none",
        f"{grown / 1e6:+.1f} MB ({grown / max(early):+.1%}), {threads} threads, {tasks} tasks",
        grown < max(early) / 100 and threads <= 0 and tasks <= 0,
    )


async def scripted_runs() -> Figure:
    async def run(number: int) -> None:
        agent = Agent(ScriptedModel(_SCRIPT, chunk_size=4), tools=[double])
        await _run(agent, "Double 2.", cancel=number % 3 == 0)

    return await _growth("scripted", run, 200, 1000)


async def real_runs(subject: Subject) -> Figure:
    async def run(number: int) -> None:
        await _run(agent, words(20, number), cancel=number % 3 == 0)

    with subject.model(kv_cache_bytes=2**24) as model:  # which the warm-up fills
        agent = Agent(model, model_settings=ModelSettings(max_tokens=12))
        return await _growth("real", run, 30, 50)


async def crowd(subject: Subject) -> Figure:
    with subject.model(max_batch_size=2) as model:
        agent = Agent(model, instructions=words(500, 0), model_settings=ModelSettings(max_tokens=1))
        await _run(agent, "Warm up.", cancel=False)
        before = _resident()
        tasks = [asyncio.create_task(agent.run(f"Question {n}")) for n in range(_CROWD)]
        await asyncio.wait(tasks[:20])
        each = (_resident() - before) / _CROWD
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    measure = f"Memory for each of {_CROWD:,} queued runs, with prompts of 500 tokens"
    return Figure(measure, "-", f"{each / 1000:.0f} kB", met=True)
