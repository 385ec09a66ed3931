"""Measures the engine against itself: ablations, single mechanisms, start-up, endurance and memory.

With no arguments it runs every part, and writes the tables into docs/performance.md.
"""

import argparse
import os
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Final

from agentgrammar.engine import Vocabulary
from benchmarks import ablation, endurance, mechanisms, memory, report
from benchmarks.data import TOOL_CALLS, add_folder_argument
from benchmarks.vocabularies import load_vocabulary

_SECTIONS: Final = ("ablation", "circuits", "choices", "bounds", "batches", "endurance", "memory")


def run(data: Path, vocabulary: Vocabulary, names: list[str], page: Path | None) -> None:
    sections: dict[str, Callable[[Vocabulary], str]] = {
        "ablation": partial(ablation.markdown, data),
        "circuits": mechanisms.circuits,
        "choices": mechanisms.choices,
        "bounds": mechanisms.bounds,
        "batches": mechanisms.batches,
        "endurance": endurance.markdown,
        "memory": memory.markdown,
    }
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    for name in names:
        markdown = sections[name](vocabulary)
        print(f"\n{markdown}\n", flush=True)
        if page:
            report.replace_section(page, name, markdown)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.details", description=__doc__)
    add_folder_argument(parser)
    parser.add_argument("-s", "--section", action="append", choices=_SECTIONS, help="only this")
    parser.add_argument("--page", type=Path, help="write the tables into this Markdown file")
    options = parser.parse_args()
    names = options.section or list(_SECTIONS)
    if "ablation" in names and not (options.data / TOOL_CALLS).is_file():
        sys.exit(f"{options.data / TOOL_CALLS} is missing: name the data folder, or use --section")
    page = options.page or (None if options.section else report.PAGE)
    run(options.data, load_vocabulary("llama3"), names, page)


if __name__ == "__main__":
    main()
