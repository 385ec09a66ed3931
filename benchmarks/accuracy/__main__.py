"""Measures a model's calls with agentgrammar and without. Stop it at will: it resumes."""

import argparse
import asyncio
from functools import partial
from pathlib import Path
from textwrap import indent
from typing import Any, Final

from platformdirs import user_cache_path
from transformers import AutoModelForCausalLM, AutoTokenizer

import agentgrammar
from agentgrammar.models import TransformersModel
from agentgrammar.models.local.loading import default_dtype
from benchmarks.accuracy import bfcl, ours, tasks, values
from benchmarks.accuracy.alone import Alone
from benchmarks.accuracy.bench import Bench
from benchmarks.accuracy.records import Output, Record, Report
from benchmarks.accuracy.store import Store, source_digest
from benchmarks.data import TOOL_CALLS, add_folder_argument
from benchmarks.report import PAGE, replace_section

_PAGE: Final = PAGE.with_name("runtime.md")
_STUDIES: Final = ("forbidden", "legal", "bfcl", "tasks")


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.accuracy", description=__doc__)
    add_folder_argument(parser)
    add = parser.add_argument
    add("--model", default="ibm-granite/granite-4.0-350m", help="default: %(default)s")
    add("--dtype", default=default_dtype("auto", "bfloat16"), help="default here: %(default)s")
    add("--int8", action="store_true", help="round our side's weights to 8 bits")
    add("--studies", nargs="+", choices=_STUDIES, default=_STUDIES)
    add("--shapes", nargs="+", choices=tasks.SHAPES, default=list(tasks.SHAPES), help="of tasks")
    add("--rows", type=int, help="the most cases of a study (default: all, and 200 of BFCL)")
    add("--only", nargs="+", default=(), metavar="TEXT", help="the cases whose names hold one")
    add("--list", action="store_true", help="a line for every case, not only for failures")
    add("--show", choices=["failures", "all"], help="print these cases' transcripts")
    add("--alone", action="store_true", help="only save the outputs of the model alone")
    add(
        "--saved",
        type=Path,
        default=user_cache_path("agentgrammar") / "accuracy",
        help="the folder of the results so far (default: %(default)s)",
    )
    add("--write", action="store_true", help=f"put the tables in {_PAGE.name}")
    arguments = parser.parse_args()
    if "bfcl" in arguments.studies and not (arguments.data / TOOL_CALLS).exists():
        parser.error(
            f"bfcl needs {arguments.data / TOOL_CALLS}; name its folder, or other --studies"
        )
    return arguments


def _load(name: str, dtype: str) -> tuple[Any, Any]:
    """A copy of its own, since our runtime may change a network that it is given."""
    tokenizer: Any = AutoTokenizer.from_pretrained(name)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return AutoModelForCausalLM.from_pretrained(name, dtype=dtype, device_map="auto"), tokenizer


async def _study(name: str, bench: Bench, arguments: argparse.Namespace) -> Report | None:
    if name == "bfcl":
        return await bfcl.study(bench, bfcl.sample(arguments.data, arguments.rows))
    if name == "tasks":
        return await tasks.study(bench, arguments.shapes)
    return await (values.forbidden if name == "forbidden" else values.legal)(bench)


def _print(name: str, report: Report, arguments: argparse.Namespace) -> None:
    print(f"\n## {name}: {arguments.model}, {arguments.dtype}\n")
    for finding in report.findings:
        if finding.failed or arguments.list or arguments.show == "all":
            print(f"{'✗' if finding.failed else '·'} {finding.case} -> {finding.verdict}")
        if arguments.show == "all" or (arguments.show and finding.failed):
            print(indent(finding.details, "    "), end="\n\n")
    print(f"\n{report.tables}", flush=True)


async def _main(arguments: argparse.Namespace) -> None:
    folder = arguments.saved / arguments.model.strip("/").replace("/", "--") / arguments.dtype
    sources = [*Path(agentgrammar.__file__).parent.rglob("*.py"), Path(ours.__file__)]
    store = Store(folder / f"ours{'-int8' * arguments.int8}-{source_digest(sources)}.jsonl", Record)
    load = partial(_load, arguments.model, arguments.dtype)
    alone = Alone(Store(folder / "alone.jsonl", Output), load)
    model = TransformersModel(
        arguments.model,
        dtype=arguments.dtype,
        int8=arguments.int8,
        max_batch_size=ours.AT_ONCE,
        kv_cache_bytes=2**32,
    )
    async with model:
        bench = Bench(model, alone, store, arguments.rows, arguments.only, arguments.alone)
        for name in arguments.studies:
            report = await _study(name, bench, arguments)
            if report and report.findings:
                _print(name, report, arguments)
                if arguments.write:
                    replace_section(_PAGE, name, report.tables)
            elif report:
                print(f"\n## {name}: no case is chosen")


if __name__ == "__main__":
    asyncio.run(_main(_arguments()))
