"""Replays every labelled tool call through `dispatch`, token by token, on the Llama 3 vocabulary.

Each reply must be accepted as it is, and rejected once a tool's name or an argument's type is
corrupted. The exit status is 1 if any is judged wrongly.
"""

import argparse
import sys
from collections import Counter
from collections.abc import Iterator

from jsonschema import Draft202012Validator

from agentgrammar.engine.vocabulary import Vocabulary
from benchmarks.contenders import AgentGrammar
from benchmarks.data import TOOL_CALLS, Row, add_folder_argument, read_rows
from benchmarks.runner import new_bitmask, time_case
from benchmarks.vocabularies import load_vocabulary
from benchmarks.workloads import Case, Text, Tools, tool_reply


def variants(row: Row, tools: Tools) -> Iterator[tuple[str, list[Row]]]:
    """The row's calls as they are, and then with each corruption of each call."""
    calls = row["calls"]
    yield "unchanged", calls
    for position, call in enumerate(calls):
        for kind, corrupted in corruptions(call, tools):
            yield kind, [*calls[:position], corrupted, *calls[position + 1 :]]


def corruptions(call: Row, tools: Tools) -> Iterator[tuple[str, Row]]:
    for name in (call["name"] + "x", call["name"][:-1]):
        if name not in tools.schemas:
            yield "wrong name", call | {"name": name}
    validator = Draft202012Validator(tools.schemas[call["name"]])
    for key, value in call["arguments"].items():
        arguments = call["arguments"] | {key: 7 if isinstance(value, str) else str(value)}
        if not validator.is_valid(arguments):  # a parameter without a type takes anything
            yield "wrong type", call | {"arguments": arguments}


def replay(rows: list[Row], vocabulary: Vocabulary) -> tuple[Counter[str], list[str]]:
    """How many replies of each kind were tried, and those that were judged wrongly."""
    engine, bitmask = AgentGrammar(), new_bitmask(vocabulary)
    engine.load(None, vocabulary, bitmask)
    tried: Counter[str] = Counter()
    faults = []
    for row in rows:
        tools = Tools({tool["name"]: tool["parameters"] for tool in row["tools"]})
        for kind, calls in variants(row, tools):
            tried[kind] += 1
            reply = tool_reply(calls)
            text = Text.of(reply, vocabulary, valid=kind == "unchanged")
            if time_case(engine, Case(row["id"], tools, [text]), bitmask).fault:
                verdict = "rejected" if text.valid else "accepted"
                faults.append(f"{row['id']}, {kind}: {verdict} {reply!r}")
    return tried, faults


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.replay", description=__doc__)
    add_folder_argument(parser)
    folder = parser.parse_args().data
    if not folder.exists():
        print(f"Skipping the replay: there is no data folder at {folder}")
        return
    if not (folder / TOOL_CALLS).is_file():
        sys.exit(f"{folder} has no {TOOL_CALLS}")
    tried, faults = replay(read_rows(folder / TOOL_CALLS), load_vocabulary("llama3"))
    for fault in faults:
        print(fault)
    counts = ", ".join(f"{count} {kind}" for kind, count in tried.items())
    print(f"Replayed {counts}: {len(faults)} judged wrongly")
    sys.exit(1 if faults else 0)


if __name__ == "__main__":
    main()
