"""What every study is given: the model, both sides' saved results, and which cases to take."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from textwrap import indent
from typing import TypeVar

from agentgrammar import ModelSettings
from agentgrammar.models import Model
from benchmarks.accuracy.alone import Alone
from benchmarks.accuracy.records import Output, Record
from benchmarks.accuracy.store import Store

T = TypeVar("T")


@dataclass(frozen=True)
class Bench:
    model: Model
    alone: Alone
    store: Store[Record]
    rows: int | None = None
    """The most cases of a study."""
    only: Sequence[str] = ()
    """If any are given, a case's name must contain one."""
    alone_only: bool = False
    """Save the outputs of the model alone, and run nothing of ours."""

    def chosen(self, cases: Iterable[T], name: Callable[[T], str]) -> list[T]:
        wanted = (case for case in cases if any(part in name(case) for part in self.only or [""]))
        return list(wanted)[: self.rows]


def greedy(max_tokens: int, thinking_tokens: int | None = None) -> ModelSettings:
    return ModelSettings(temperature=0, max_tokens=max_tokens, thinking_tokens=thinking_tokens)


def side_by_side(asked: str, wanted: object, alone: Output | None, ours: Record) -> str:
    parts = {"Asked": asked, "Wanted": str(wanted)}
    if alone:
        parts["Alone"] = alone.text + " [cut off]" * alone.cut_off
    parts["Ours"] = ours.transcript + " [unfinished]" * (not ours.finished)
    return "\n".join(f"{title}:\n{indent(text, '    ')}" for title, text in parts.items())
