"""What our structural tags cost a server, beside the tags that XGrammar builds for the same tools.

python -m benchmarks.exports
"""

import argparse
import json
import time
from random import Random
from statistics import mean, median
from typing import Any, Final

import xgrammar

from agentgrammar import ToolSpec
from agentgrammar.dialects import named_dialect
from agentgrammar.grammar.export import to_structural_tag
from agentgrammar.protocols.calls import DialectSyntax
from agentgrammar.settings import DEFAULT_MAX_PARALLEL_CALLS
from benchmarks.data import Row, add_folder_argument, read_rows
from benchmarks.vocabularies import llama3_for_transformers

DIALECT: Final = named_dialect("hermes")
CASES: Final = 20


def our_tag(tools: list[Row]) -> Any:
    declared = [ToolSpec(tool["name"], "", tool["parameters"]) for tool in tools]
    grammar = DialectSyntax(DIALECT, declared).prose_and_calls("prose", DEFAULT_MAX_PARALLEL_CALLS)
    return to_structural_tag(grammar).value


def their_tag(tools: list[Row]) -> Any:
    functions = [{"type": "function", "function": tool} for tool in tools]
    return xgrammar.get_model_structural_tag("qwen_3", tools=functions, reasoning=False)


def reply(row: Row) -> str:
    """A line of prose and the first call, with its arguments in the declared order."""
    name, arguments = row["calls"][0]["name"], row["calls"][0]["arguments"]
    [declared] = [tool["parameters"]["properties"] for tool in row["tools"] if tool["name"] == name]
    ordered = {key: arguments[key] for key in declared if key in arguments}
    return "Let me look that up for you.\n" + DIALECT.calls.write([(name, ordered)])


def measure(vocabulary: Any, tag: Any, tokens: list[int]) -> tuple[float, float]:
    """The seconds to compile with an empty cache, and those of the mean step."""
    compiler = xgrammar.GrammarCompiler(vocabulary, max_threads=1)
    bitmask = xgrammar.allocate_token_bitmask(1, vocabulary.vocab_size)
    start = time.process_time()
    matcher = xgrammar.GrammarMatcher(compiler.compile_structural_tag(tag))
    compiled = time.process_time()
    for token in tokens:
        matcher.fill_next_token_bitmask(bitmask)
        if not matcher.accept_token(token):
            raise SystemExit(f"a valid reply was refused by {json.dumps(tag, default=str)}")
    return compiled - start, (time.process_time() - compiled) / len(tokens)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_folder_argument(parser)
    rows = read_rows(parser.parse_args().data / "tool-calls.jsonl.gz")
    pool = list({tool["name"]: tool for row in rows for tool in row["tools"]}.values())
    tokenizer = llama3_for_transformers()
    vocabulary = xgrammar.TokenizerInfo.from_huggingface(tokenizer)
    print("| Tools | Tag | Build (ms) | Compile (ms) | Step (µs) |\n|---|---|---|---|---|")
    for offered in (10, 100):
        for name, build in (("ours", our_tag), ("XGrammar's", their_tag)):
            random, times = Random(0), []
            for row in random.sample(rows, CASES):
                others = random.sample(pool, max(offered - len(row["tools"]), 0))
                tools = list({tool["name"]: tool for tool in others + row["tools"]}.values())
                start = time.process_time()
                tag = build(tools)
                built = time.process_time() - start
                times.append((built, *measure(vocabulary, tag, tokenizer.encode(reply(row)))))
            building, compiling, stepping = zip(*times, strict=True)
            figures = (1e3 * median(building), 1e3 * median(compiling), 1e6 * mean(stepping))
            print(f"| {offered} | {name} | " + " | ".join(f"{x:.0f}" for x in figures) + " |")


if __name__ == "__main__":
    main()
