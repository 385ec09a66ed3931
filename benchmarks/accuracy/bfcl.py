"""The first turn of public rows: right calls on each side, and the worth of confidence.

The rows and their right answers are those of the Berkeley Function Calling Leaderboard.
"""

import json
import random
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Final

from jsonschema import Draft202012Validator
from pydantic import TypeAdapter, ValidationError

from agentgrammar import ToolSpec
from agentgrammar.messages import UserMessage
from agentgrammar.turns import Request, prepare
from benchmarks.accuracy import ours
from benchmarks.accuracy.alone import Question
from benchmarks.accuracy.bench import Bench, greedy, side_by_side
from benchmarks.accuracy.comparison import Comparison, comparison_table
from benchmarks.accuracy.matching import are_accepted, right_arguments
from benchmarks.accuracy.records import Call, Output, Record, Report
from benchmarks.accuracy.statistics import auroc, share
from benchmarks.accuracy.store import digest
from benchmarks.data import TOOL_CALLS, Row, read_rows
from benchmarks.report import table

_ROWS: Final = 200
_THRESHOLDS: Final = (0.5, 0.9)
_SCALARS: Final[dict[str, TypeAdapter[Any]]] = {
    "integer": TypeAdapter(int),
    "number": TypeAdapter(float),
    "boolean": TypeAdapter(bool),
}


def sample(folder: Path, size: int | None) -> list[Row]:
    rows = read_rows(folder / TOOL_CALLS)
    random.Random(0).shuffle(rows)  # so that a small sample is the start of a larger one
    return rows[: size or _ROWS]


async def study(bench: Bench, rows: Sequence[Row]) -> Report | None:
    rows = bench.chosen(rows, lambda row: row["id"])
    turns = [await prepare(bench.model, request_of(row)) for row in rows]
    limits = list(map(_max_tokens, rows))
    alone = bench.alone.outputs(list(map(Question, (t.prompt.tokens for t in turns), limits)))
    if bench.alone_only:
        return None
    jobs = [
        (digest(row["messages"], row["tools"], limit), partial(ours.first_turn, turn))
        for row, limit, turn in zip(rows, limits, turns, strict=True)
    ]
    return report(rows, alone, await ours.records(bench.store, jobs))


def report(rows: Sequence[Row], alone: Sequence[Output], records: Sequence[Record]) -> Report:
    comparisons, findings = [], []
    for row, output, record in zip(rows, alone, records, strict=True):
        comparisons.append(Comparison.of(output, record, partial(are_right, row)))
        details = side_by_side(row["messages"][-1]["content"], row["accepted"], output, record)
        findings.append(comparisons[-1].finding(row["id"], details))
    return Report(f"{comparison_table(comparisons)}\n\n{_worth(rows, records)}", findings)


def are_right(row: Row, calls: Sequence[Call]) -> bool:
    schemas = {tool["name"]: tool["parameters"] for tool in row["tools"]}
    if not all(call.name in schemas for call in calls):
        return False
    calls = [Call(call.name, _coerced(call.arguments, schemas[call.name])) for call in calls]
    valid = all(Draft202012Validator(schemas[c.name]).is_valid(c.arguments) for c in calls)
    return valid and are_accepted(calls, row["accepted"])


def _coerced(value: Any, schema: Row) -> Any:
    """As Pydantic would read it, which takes `"5"` for an integer."""
    if isinstance(value, dict):
        properties = schema.get("properties", {})
        return {key: _coerced(member, properties.get(key, {})) for key, member in value.items()}
    if isinstance(value, list):
        return [_coerced(item, schema.get("items", {})) for item in value]
    if scalar := _SCALARS.get(str(schema.get("type"))):
        with suppress(ValidationError):
            return scalar.validate_python(value)
    return value


def request_of(row: Row) -> Request:
    *system, question = (message["content"] for message in row["messages"])
    return Request(
        [UserMessage(question)],
        instructions="\n\n".join(system),
        tools=tuple(ToolSpec(t["name"], t["description"], t["parameters"]) for t in row["tools"]),
        settings=greedy(_max_tokens(row)),
    )


def _max_tokens(row: Row) -> int:
    """Ample for the right calls, even as escaped strings, but short for a model that rambles."""
    return len(json.dumps(row["calls"])) // 2 + 24 * len(row["calls"]) + 32


def scored_calls(row: Row, record: Record) -> Iterator[list[tuple[float, bool]]]:
    """For each call to a wanted tool, the confidence and the verdict of each of its arguments.

    An argument with parts has the confidence of its least certain part.
    """
    for call in record.calls:
        scored = []
        for key, is_right in right_arguments(call, row["accepted"]).items():
            parts = [p for path, p in call.confidence.items() if f"{path}.".startswith(f"{key}.")]
            if parts:
                scored.append((min(parts), is_right))
        if scored:
            yield scored


def _worth(rows: Sequence[Row], records: Sequence[Record]) -> str:
    calls = [call for pair in zip(rows, records, strict=True) for call in scored_calls(*pair)]
    units = {
        "An argument": [argument for call in calls for argument in call],
        "A call, by its least certain argument": [
            (min(p for p, _ in call), all(is_right for _, is_right in call)) for call in calls
        ],
    }
    lines = []
    for unit, scored in units.items():
        area = auroc(scored)
        lines.append([unit, "-" if area is None else f"{area:.2f}"])
        for threshold in _THRESHOLDS:
            lines[-1].append(share(is_right for p, is_right in scored if p < threshold))
            lines[-1].append(share(is_right for p, is_right in scored if p >= threshold))
    sides = [f"Right {side} {limit}" for limit in _THRESHOLDS for side in ("below", "from")]
    return table(["Confidence of", "AUROC", *sides], lines)
