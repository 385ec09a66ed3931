"""Judges `json_schema` on real schemas and on the official test suite, and holds it to a baseline.

A schema is right if it compiles and every instance is judged as labelled. The exit status is 1 if
an invalid instance is accepted, or if a schema that is right in the baseline no longer is.
"""

import argparse
import json
import re
import sys
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from hashlib import blake2b
from pathlib import Path
from statistics import median
from typing import Any, Final

from tqdm import tqdm

from agentgrammar.engine import CompiledGrammar, Engine, Vocabulary
from agentgrammar.errors import GrammarError, LimitError, UnsupportedSchemaError
from agentgrammar.grammar import json_schema
from benchmarks.data import SCHEMAS, Row, add_folder_argument, read_rows
from benchmarks.vocabularies import TOKENIZERS, load_vocabulary

SUITE: Final = "schema-suite.jsonl.gz"
BASELINE: Final = Path(__file__).with_name("conformance-baseline.json")

RUNS: Final = {
    "real schemas": (SCHEMAS, False),
    "real schemas, any order": (SCHEMAS, True),
    "official suite": (SUITE, False),
    "official suite, any order": (SUITE, True),
}
"""The data set of each run, and its `any_order`."""

RIGHT, REFUSED, REJECTS, ACCEPTS = OUTCOMES = (
    "right",
    "refused",
    "rejects valid",
    "accepts invalid",
)

Judge = Callable[[CompiledGrammar, str], bool]


@dataclass
class Run:
    outcomes: dict[str, str] = field(default_factory=dict)
    refusals: Counter[str] = field(default_factory=Counter)
    seconds: list[float] = field(default_factory=list)
    """What `json_schema` took for each schema that it didn't refuse."""

    @property
    def fingerprint(self) -> str:
        """Tells whether a baseline was taken on these very cases."""
        return blake2b("\n".join(sorted(self.outcomes)).encode(), digest_size=8).hexdigest()

    def as_baseline(self) -> dict[str, Any]:
        flawed = {name: outcome for name, outcome in self.outcomes.items() if outcome != RIGHT}
        return {"cases": self.fingerprint, "not right": flawed}


def accepts_text(compiled: CompiledGrammar, text: str) -> bool:
    matcher = compiled.matcher()
    return matcher.accept_text(text) and matcher.can_stop


def accepts_tokens(vocabulary: Vocabulary, compiled: CompiledGrammar, text: str) -> bool:
    """Whether each token, and then the stop token, has its bit set in the mask before it."""
    tokens = vocabulary.encode(text.encode(errors="surrogatepass"))
    if tokens is None:
        return accepts_text(compiled, text)
    matcher = compiled.matcher()
    return all(
        matcher.bitmask()[token // 32] >> token % 32 & 1 and matcher.accept(token)
        for token in (*tokens, vocabulary.stop_tokens[-1])
    )


def run_rows(rows: list[Row], engine: Engine, judge: Judge, *, any_order: bool) -> Run:
    run = Run()
    for row in tqdm(rows, leave=False, disable=None):
        try:
            began = time.perf_counter()
            grammar = json_schema(row["schema"], any_order=any_order)
            run.seconds.append(time.perf_counter() - began)
            compiled = engine.compile(grammar)
            misjudged = {
                test["valid"]
                for test in row["tests"]
                if judge(compiled, json.dumps(test["data"], ensure_ascii=False)) != test["valid"]
            }
        except GrammarError as error:
            run.refusals[cause_of(error)] += 1
            run.outcomes[row["id"]] = REFUSED
        else:
            run.outcomes[row["id"]] = (
                ACCEPTS if False in misjudged else REJECTS if misjudged else RIGHT
            )
    return run


def cause_of(error: GrammarError) -> str:
    if isinstance(error, UnsupportedSchemaError):
        return error.path.rpartition("/")[2]
    if isinstance(error, LimitError) and (limit := re.search(r"MAX_\w+", str(error))):
        return limit[0]
    return str(error).rpartition(": ")[2]


def regressions(run: Run, baseline: dict[str, Any] | None) -> list[str]:
    """With no baseline for these cases, only a wrong acceptance counts."""
    comparable = baseline is not None and baseline["cases"] == run.fingerprint
    found = []
    for name, outcome in run.outcomes.items():
        before = baseline["not right"].get(name, RIGHT) if baseline and comparable else REJECTS
        if outcome == ACCEPTS or (before == RIGHT and outcome != RIGHT):
            found.append(f"{name}: {outcome}")
    return found


def report(title: str, run: Run) -> str:
    counts, total = Counter(run.outcomes.values()), len(run.outcomes)
    others = ", ".join(f"{counts[outcome]} {outcome}" for outcome in OUTCOMES[1:])
    lines = [
        f"{title}: {counts[RIGHT]} of {total} right ({counts[RIGHT] / (total or 1):.1%}), {others}"
    ]
    lines += [f"  {count:4} refused: {cause}" for cause, count in run.refusals.most_common()]
    if run.seconds:
        lines.append(f"  json_schema took {median(run.seconds) * 1e6:.0f} µs at the median")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.conformance", description=__doc__)
    add_folder_argument(parser)
    parser.add_argument(
        "--vocabulary",
        choices=TOKENIZERS,
        help="replay each instance through this vocabulary's masks, not as plain text",
    )
    parser.add_argument("--update", action="store_true", help="record gains in the baseline")
    options = parser.parse_args()
    if not options.data.exists():
        print(f"Skipping the conformance run: there is no data folder at {options.data}")
        return
    for name in (SCHEMAS, SUITE):
        if not (options.data / name).is_file():
            sys.exit(f"{options.data} has no {name}")

    vocabulary = (
        load_vocabulary(options.vocabulary) if options.vocabulary else Vocabulary.of_bytes()
    )
    judge = partial(accepts_tokens, vocabulary) if options.vocabulary else accepts_text
    engine = Engine(vocabulary)
    baseline = json.loads(BASELINE.read_text()) if BASELINE.exists() else {}
    reached, worse = {}, []
    for title, (name, any_order) in RUNS.items():
        run = run_rows(read_rows(options.data / name), engine, judge, any_order=any_order)
        print(report(title, run), flush=True)
        reached[title] = run.as_baseline()
        worse += [f"  {title}, {fault}" for fault in regressions(run, baseline.get(title))]

    if worse:
        sys.exit("\n".join(["Worse than the baseline:", *worse]))
    if options.update:
        BASELINE.write_text(json.dumps(reached, indent=1, sort_keys=True) + "\n")
    elif any(
        run["cases"] != baseline.get(title, {}).get("cases") for title, run in reached.items()
    ):
        print("The baseline is of other cases, so only wrong acceptances were checked.")
    elif reached != baseline:
        print("Better than the baseline: record that with --update.")


if __name__ == "__main__":
    main()
