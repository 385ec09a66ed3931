"""Measures the local runtime, and puts the table in docs/runtime.md. It needs a quiet machine."""

import argparse
import asyncio
import platform
import random
from collections.abc import AsyncIterator
from importlib.metadata import version
from typing import Final

import torch

from benchmarks.data import TOOL_CALLS, Row, add_folder_argument, read_rows
from benchmarks.report import PAGE, processor, replace_section, table
from benchmarks.runtime import growth, speed, tool_calls
from benchmarks.runtime.subject import Figure, Subject

_SIZES: Final = ["135M", "360M"]
_PARTS: Final = ["calls", "step", "reuse", "batch", "growth"]
_CALLS: Final = 4


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.runtime", description=__doc__)
    add_folder_argument(parser)
    only = parser.add_argument_group("to run a part, which leaves the docs as they are")
    only.add_argument("--sizes", nargs="+", choices=_SIZES, default=_SIZES, help="SmolLM2's")
    only.add_argument("--parts", nargs="+", choices=_PARTS, default=_PARTS)
    return parser.parse_args()


async def _figures(
    subject: Subject, parts: list[str], rows: list[Row], size: str
) -> AsyncIterator[Figure]:
    for figure in await tool_calls.figures(subject, rows) if "calls" in parts else ():
        yield figure
    timed = {"step": speed.step, "reuse": speed.second_turn, "batch": speed.eight_runs}
    for part, measure in timed.items():
        if part in parts:
            yield await measure(subject)
    if "growth" in parts and size == _SIZES[0]:
        yield await growth.scripted_runs()
        yield await growth.real_runs(subject)
        yield await growth.crowd(subject)


def _conditions(subject: Subject) -> str:
    device, dtype = subject.network.device, str(subject.network.dtype).removeprefix("torch.")
    hardware = f"{torch.get_num_threads()} cores of {processor()}"
    if device.type != "cpu":
        hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
    versions = ", ".join(
        f"{name} {version(name)}" for name in ("torch", "transformers", "xgrammar")
    )
    return f"{hardware}, {dtype}, Python {platform.python_version()}, {versions}."


async def main() -> None:
    arguments = _arguments()
    single = [row for row in read_rows(arguments.data / TOOL_CALLS) if "simple" in row["id"]]
    rows = random.Random(0).sample(single, 1 + _CALLS)
    cells: dict[tuple[str, str], dict[str, str]] = {}
    for size in arguments.sizes:
        subject = Subject(f"HuggingFaceTB/SmolLM2-{size}-Instruct")
        async for figure in _figures(subject, arguments.parts, rows, size):
            print(f"{size}: {figure.measure}: {figure.cell}", flush=True)
            cells.setdefault((figure.measure, figure.target), {})[size] = figure.cell
    if (arguments.sizes, arguments.parts) == (_SIZES, _PARTS):
        lines = [[*key, *(row.get(size, "-") for size in _SIZES)] for key, row in cells.items()]
        header = ["Measure", "Target", *(f"SmolLM2-{size}" for size in _SIZES)]
        content = f"{_conditions(subject)}\n\n{table(header, lines)}"
        replace_section(PAGE.with_name("runtime.md"), "targets", content)


if __name__ == "__main__":
    asyncio.run(main())
