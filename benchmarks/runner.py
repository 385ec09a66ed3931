"""Times one engine on one workload, in a process of its own that is pinned to one core.

A new process starts with every cache empty, and can be ended when a peer is too slow or too hungry.
It reports after each case, so what it finished before then still counts.
"""

import gc
import multiprocessing
import os
import shutil
import tempfile
import time
from array import array
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Final, Self

import numpy as np
import psutil

from agentgrammar.engine.vocabulary import Vocabulary
from benchmarks import vocabularies
from benchmarks.contenders import AgentGrammar, Bitmask, Contender
from benchmarks.workloads import Case

MAX_MEMORY: Final = 4 << 30
"""Resident bytes at which a contender is stopped."""


@dataclass
class Timing:
    """One case, in nanoseconds."""

    first: int = 0
    """From the raw constraint to the first mask."""
    steps: "array[int]" = field(default_factory=lambda: array("q"))
    """Each later mask, with the accept that follows it."""
    total: int = 0
    """All time in the engine."""
    fault: str | None = None
    """Why the engine got the case wrong, if it did."""


@dataclass
class Run:
    timings: list[Timing]
    """For the first cases, in order."""
    stopped: str | None = None
    """Why there are no more."""


def new_bitmask(vocabulary: Vocabulary) -> Bitmask:
    return np.zeros((1, -(-vocabulary.size // 32)), dtype=np.int32)


def time_case(contender: Contender, case: Case, bitmask: Bitmask) -> Timing:
    """Replays each text until a mask rules its token out. The clock stops for that check."""
    clock = time.perf_counter_ns
    words = bitmask.reshape(-1).data
    timing = Timing()
    began = clock()
    compiled = contender.compile(case.constraint)
    total = clock() - began
    for number, text in enumerate(case.texts):
        began = clock()
        fill, accept = contender.start(compiled)
        total += clock() - began
        accepted = True
        for token in text.tokens:
            began = clock()
            fill()
            step = clock() - began
            total += step
            is_first = not timing.first
            if is_first:
                timing.first = total
            if not words[token >> 5] >> (token & 31) & 1:
                accepted = False
                break
            began = clock()
            accept(token)
            accepting = clock() - began
            total += accepting
            if not is_first:
                timing.steps.append(step + accepting)
        if accepted != text.valid:
            timing.fault = f"{'accepted' if accepted else 'rejected'} text {number}"
            break
    timing.total = total
    return timing


class Runner:
    """A context manager, which keeps our compiled core in a temporary folder for its runs."""

    def __init__(self, contenders: Iterable[Contender]) -> None:
        self._processes = multiprocessing.get_context("forkserver")
        # XGrammar imports torch and transformers, which takes longer than most runs.
        self._processes.set_forkserver_preload([contender.package for contender in contenders])
        self._folder = tempfile.TemporaryDirectory(prefix="agentgrammar-bench-")
        self._core = Path(self._folder.name, "core")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._folder.cleanup()

    def run(
        self,
        contender: Contender,
        cases: Sequence[Case],
        *,
        cap: float | None = None,
        on_case: Callable[[], object] = lambda: None,
    ) -> Run:
        """`cap` is in seconds for all the cases, counted from when the engine has loaded."""
        cache = Path(tempfile.mkdtemp(dir=self._folder.name))
        if isinstance(contender, AgentGrammar):
            shutil.copytree(self._compiled_core(), cache, dirs_exist_ok=True)
        results, sender = self._processes.Pipe(duplex=False)
        worker = self._processes.Process(target=_work, args=(contender, cases, cache, sender))
        worker.start()
        sender.close()
        try:
            results.recv()
        except EOFError:
            raise RuntimeError(f"{contender.name} failed to load; its error is above") from None
        else:
            return _collect(results, psutil.Process(worker.pid), len(cases), cap, on_case)
        finally:
            worker.kill()
            worker.join()
            results.close()

    def _compiled_core(self) -> Path:
        if not self._core.exists():
            self._core.mkdir()
            compiler = self._processes.Process(target=_compile_core, args=(self._core,))
            compiler.start()
            compiler.join()
            if compiler.exitcode:
                raise RuntimeError("the engine's core failed to compile; its error is above")
        return self._core


def _collect(
    results: Connection,
    worker: psutil.Process,
    expected: int,
    cap: float | None,
    on_case: Callable[[], object],
) -> Run:
    began = time.monotonic()
    timings: list[Timing] = []
    try:
        while len(timings) < expected:
            if results.poll(0.25):
                timings.append(results.recv())
                on_case()
            elif worker.memory_info().rss > MAX_MEMORY:
                return Run(timings, f"over {MAX_MEMORY >> 30} GB")
            if cap is not None and time.monotonic() - began > cap and len(timings) < expected:
                return Run(timings, f"over {cap:g} s")
    except (EOFError, psutil.NoSuchProcess):
        return Run(timings, "crashed")
    return Run(timings)


def _compile_core(cache: Path) -> None:
    from agentgrammar.engine import Engine

    os.environ["AGENTGRAMMAR_CACHE_DIR"] = str(cache)
    Engine(Vocabulary.of_bytes(), jit="off")


def _work(contender: Contender, cases: Sequence[Case], cache: Path, results: Connection) -> None:
    os.environ["AGENTGRAMMAR_CACHE_DIR"] = str(cache)
    if hasattr(os, "sched_setaffinity"):  # threads that start later inherit it
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    tokenizer = vocabularies.llama3()
    vocabulary = Vocabulary.from_tokenizer(tokenizer)
    bitmask = new_bitmask(vocabulary)
    contender.load(tokenizer, vocabulary, bitmask)
    # The collector stays on, but an engine shouldn't pay for scanning the cases to come.
    gc.collect()
    gc.freeze()
    results.send(None)
    for case in cases:
        try:
            timing = time_case(contender, case, bitmask)
        except Exception as error:  # each engine refuses a grammar with errors of its own
            timing = Timing(fault=f"{type(error).__name__}: {error}")
        results.send(timing)
