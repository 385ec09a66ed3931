"""The same tasks in each shape of a turn, judged by the state that they leave the tools in."""

import inspect
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean
from typing import Annotated, Any, Final, Self

from pydantic import BaseModel, Field

from agentgrammar import Agent
from agentgrammar.protocols import Answer, ReAct, Tag, Think, ThinkThenAct, ToolCall
from benchmarks.accuracy import ours
from benchmarks.accuracy.bench import Bench, greedy, side_by_side
from benchmarks.accuracy.records import Finding, Record, Report
from benchmarks.accuracy.statistics import change, share
from benchmarks.accuracy.store import digest
from benchmarks.accuracy.task_list import TASKS, Task
from benchmarks.accuracy.worlds import state_of, tools_of
from benchmarks.report import table

# A turn has room for the 256 tokens of ReAct's thought, and a call after them.
_SETTINGS: Final = greedy(max_tokens=320, thinking_tokens=128)


class Reply(BaseModel):
    message: str
    done: bool


class Plan(BaseModel):
    steps: list[str]


class PlanThenAct(BaseModel):
    thinking: Annotated[str, Think(max_tokens=256)]
    plan: Annotated[Plan, Tag("<plan>", "</plan>")] | None
    action: Annotated[list[ToolCall], Field(min_length=1, max_length=3)] | Answer


SHAPES: Final[Mapping[str, Mapping[str, Any]]] = {
    "str": {},
    "typed": {"output_type": Reply},
    "ThinkThenAct": {"protocol": ThinkThenAct},
    "ReAct": {"protocol": ReAct},
    "plan": {"protocol": PlanThenAct},
}
"""The options of each one's agent."""


@dataclass(frozen=True)
class Result:
    state_is_right: bool
    answered: bool
    unrequested: int
    """Calls that ran beyond the number that the task needs of their tool."""
    missing: int

    @classmethod
    def of(cls, task: Task, record: Record) -> Self:
        made = Counter(call.name for call in record.calls if call.accepted)
        needed = Counter(call.name for call in task.calls)
        extra, missing = (made - needed).total(), (needed - made).total()
        return cls(record.state == task.right_state, record.finished, extra, missing)

    @property
    def is_right(self) -> bool:
        return self.state_is_right and self.answered

    @property
    def verdict(self) -> str:
        faults = {
            "WRONG STATE": not self.state_is_right,
            "NO ANSWER": not self.answered,
            f"{self.unrequested} unrequested": self.unrequested,
            f"{self.missing} missing": self.missing,
        }
        return "; ".join(words for words, holds in faults.items() if holds) or "right"


async def study(bench: Bench, shapes: Sequence[str]) -> Report | None:
    if bench.alone_only:
        return None
    tasks = bench.chosen(TASKS, lambda task: task.name)
    pairs = [(task, shape) for shape in shapes for task in tasks]
    jobs = [(_key(*pair), partial(_run, bench, *pair)) for pair in pairs]
    records = iter(await ours.records(bench.store, jobs))
    return report(tasks, {shape: [next(records) for _ in tasks] for shape in shapes})


def report(tasks: Sequence[Task], records: Mapping[str, Sequence[Record]]) -> Report:
    """Each shape is set beside the first."""
    lines, findings = [], []
    first: list[bool] = []
    for shape, runs in records.items():
        results = [Result.of(task, run) for task, run in zip(tasks, runs, strict=True)]
        for task, run, result in zip(tasks, runs, results, strict=True):
            wanted = [f"{call.name} {call.arguments}" for call in task.calls]
            details = side_by_side(task.name, wanted or "no call", None, run)
            failed = not result.is_right or result.unrequested > 0
            findings.append(Finding(f"[{shape}] {task.name}", result.verdict, failed, details))
        right = [result.is_right for result in results]
        beside = ""
        if first:
            beside = f"{100 * (fmean(right) - fmean(first)):+.0f} points: {change(first, right)}"
        first = first or right
        counts = (
            sum(result.unrequested for result in results),
            sum(result.missing for result in results),
            sum(not result.answered for result in results),
        )
        lines.append([shape, share(right), beside, *map(str, counts)])
    header = [
        "Shape",
        "Right",
        "Beside the first",
        "Unrequested calls",
        "Missing calls",
        "No answer",
    ]
    return Report(table(header, lines), findings)


async def _run(bench: Bench, task: Task, shape: str) -> Record:
    world = task.world()
    agent = Agent(bench.model, tools=tools_of(world), model_settings=_SETTINGS, **SHAPES[shape])
    return replace(await ours.whole_run(agent, task.prompts), state=state_of(world))


def _key(task: Task, shape: str) -> str:
    classes = [task.world, *SHAPES[shape].values()]
    return digest(task.prompts, repr(_SETTINGS), *map(inspect.getsource, classes))
