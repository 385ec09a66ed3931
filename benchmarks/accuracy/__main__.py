"""Measures how often a model's tool calls are valid and right. Stop it at will: it resumes."""

import argparse
import asyncio
import random
from pathlib import Path
from typing import Final

from platformdirs import user_cache_path
from transformers import AutoTokenizer

from agentgrammar.models import TransformersModel
from benchmarks.accuracy.arms import STUDIES
from benchmarks.accuracy.outputs import Outputs
from benchmarks.accuracy.tables import study_table
from benchmarks.data import TOOL_CALLS, add_folder_argument, read_rows
from benchmarks.report import PAGE, replace_section

_PAGE: Final = PAGE.with_name("runtime.md")


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.accuracy", description=__doc__)
    add_folder_argument(parser)
    parser.add_argument(
        "--size", choices=["135M", "360M", "1.7B"], default="360M", help="SmolLM2's"
    )
    parser.add_argument("--rows", type=int, default=100, help="the size of the sample")
    parser.add_argument("--only", default="", help="what the ids of its rows must contain")
    parser.add_argument("--studies", nargs="+", choices=STUDIES, default=list(STUDIES))
    parser.add_argument(
        "--saved",
        type=Path,
        default=user_cache_path("agentgrammar") / "accuracy",
        help="the folder of the outputs so far (default: %(default)s)",
    )
    parser.add_argument("--write", action="store_true", help=f"put the tables in {_PAGE.name}")
    return parser.parse_args()


def main() -> None:
    arguments = _arguments()
    rows = read_rows(arguments.data / TOOL_CALLS)
    random.Random(0).shuffle(rows)  # so that a small sample is the start of a larger one
    rows = [row for row in rows if arguments.only in row["id"]][: arguments.rows]
    if not rows:
        raise SystemExit("the sample is empty")
    name = f"HuggingFaceTB/SmolLM2-{arguments.size}-Instruct"
    outputs = Outputs(
        arguments.saved / f"{arguments.size}.jsonl", AutoTokenizer.from_pretrained(name)
    )
    arms = dict.fromkeys(arm for study in arguments.studies for arm in STUDIES[study])
    if missing := outputs.missing(rows, list(arms)):
        with TransformersModel(name, max_batch_size=32) as model:
            asyncio.run(outputs.write(model, missing))
    for study in arguments.studies:
        written = {arm.title: [outputs.get(row, arm) for row in rows] for arm in STUDIES[study]}
        table = study_table(rows, written)
        print(f"\nSmolLM2-{arguments.size}, {study}:\n\n{table}")
        if arguments.write:
            replace_section(_PAGE, f"{study} {arguments.size}", table)


if __name__ == "__main__":
    main()
