"""Turns timings into figures, and figures into ratios.

A case counts only if no engine got it wrong. A peer that was stopped has figures for the cases
that it finished, and we are compared with it on just those.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Final

import numpy as np

from benchmarks.runner import Run
from benchmarks.workloads import Workload

FIGURES: Final = {
    "first": "First mask",
    "step": "Median step",
    "p99": "99th-percentile step",
    "total": "Total",
}

ROUNDS: Final = 5
"""A brief run catches a shared machine at one speed, so the engines take turns at several."""

_BRIEF_NANOSECONDS: Final = 2 * 10**9


def is_brief(run: Run) -> bool:
    return run.stopped is None and _duration(run) < _BRIEF_NANOSECONDS


def median_run(runs: Iterable[Run]) -> Run:
    ordered = sorted(runs, key=_duration)
    return ordered[len(ordered) // 2]


def _duration(run: Run) -> int:
    return sum(timing.total for timing in run.timings)


@dataclass(frozen=True)
class Comparison:
    """Every engine's run of the same cases."""

    workload: Workload
    count: int
    runs: dict[str, Run]

    def counted(self, *engines: str) -> list[int]:
        """The cases that nobody got wrong, and that all of `engines` finished."""
        wrong = {
            case
            for run in self.runs.values()
            for case, timing in enumerate(run.timings)
            if timing.fault
        }
        finished = min((len(self.runs[engine].timings) for engine in engines), default=self.count)
        return [case for case in range(finished) if case not in wrong]

    def figures(self, engine: str, cases: Iterable[int] | None = None) -> dict[str, float]:
        """In microseconds, by the keys of `FIGURES`. Empty if the engine finished no case."""
        cases = self.counted(engine) if cases is None else cases
        timings = [self.runs[engine].timings[case] for case in cases]
        if not timings:
            return {}
        steps = np.concatenate([timing.steps for timing in timings])
        nanoseconds = {
            "first": np.median([timing.first for timing in timings]),
            "step": np.median(steps),
            "p99": np.percentile(steps, 99),
            "total": np.mean([timing.total for timing in timings]),
        }
        return {figure: float(value) / 1000 for figure, value in nanoseconds.items()}

    def speedup(self, engine: str, figure: str, peers: Iterable[str]) -> tuple[float, str] | None:
        """How many times faster `engine` is than the best of `peers`, and which that is."""
        ratios = [
            (self.figures(peer, cases)[figure] / self.figures(engine, cases)[figure], peer)
            for peer in peers
            if peer in self.runs and (cases := self.counted(engine, peer))
        ]
        return min(ratios, default=None)
