"""Reads the public data sets, which live outside the repository."""

import argparse
import gzip
import json
from pathlib import Path
from typing import Any, Final

Row = dict[str, Any]

TOOL_CALLS: Final = "tool-calls.jsonl.gz"
"""From the Berkeley Function Calling Leaderboard: `id`, `tools` and one right set of `calls`."""

SCHEMAS: Final = "schemas.jsonl.gz"
"""From MaskBench: `id`, `schema`, and `tests` that are each `valid` or not."""

DEFAULT_FOLDER: Final = Path("../shared/data")


def add_folder_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "data",
        nargs="?",
        type=Path,
        default=DEFAULT_FOLDER,
        help="the folder of the data sets (default: %(default)s)",
    )


def read_rows(path: Path) -> list[Row]:
    with gzip.open(path, "rt", encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]
