"""Decoding one tool call, beside `generate` with XGrammar's logits processor.

Both sides start with the prompt in their cache, and must make exactly one call. XGrammar's grammar
is compiled before its clock starts. Ours is new to the engine, and compiled on the clock.
The two may write different calls, so their times are compared for each token written.
"""

from collections.abc import Sequence
from dataclasses import replace
from time import perf_counter
from typing import Any, Final

import torch
import xgrammar
from xgrammar.contrib.hf import LogitsProcessor

from agentgrammar import Agent, ModelSettings, Tool
from agentgrammar.grammar import text
from agentgrammar.models import Prompt
from benchmarks.data import Row
from benchmarks.runtime.subject import Figure, Subject, speedup, timed_tokens

_MAX_TOKENS: Final = 64
_WARM_UP_TOKENS: Final = 24
_ONE_CALL: Final = ModelSettings(tool_choice="required", max_parallel_calls=1)


async def figures(subject: Subject, rows: Sequence[Row]) -> list[Figure]:
    """The first row warms both sides up, and isn't counted."""
    size = subject.network.config.vocab_size
    info = xgrammar.TokenizerInfo.from_huggingface(subject.tokenizer, vocab_size=size)
    compiler = xgrammar.GrammarCompiler(info)
    ours = theirs = engine = 0.0
    forced = our_tokens = their_tokens = 0
    with subject.model() as model:
        for number, row in enumerate(rows):
            tools = [Tool.from_schema(function=dict, **tool) for tool in row["tools"]]
            agent = Agent(model, tools=tools, model_settings=_ONE_CALL)
            turn = await agent.prepare(row["messages"][-1]["content"])
            await timed_tokens(model, turn.prompt, text(), 1)
            before = model.timings()
            limit = _MAX_TOKENS if number else _WARM_UP_TOKENS
            arrivals = await timed_tokens(model, turn.prompt, turn.grammar, limit)
            after = model.timings()
            compiled = compiler.compile_structural_tag(_structural_tag(row["tools"]))
            seconds, written = _with_xgrammar(subject, turn.prompt, compiled, limit)
            if number:
                ours, theirs = ours + arrivals[-1], theirs + seconds
                engine += after.engine_seconds - before.engine_seconds
                forced += after.forced_tokens - before.forced_tokens
                our_tokens += len(arrivals)
                their_tokens += written
    share = engine / ours
    measure = "A token of a tool call, beside `generate` with XGrammar"
    speed = speedup(measure, 1.25, ours / our_tokens, theirs / their_tokens)
    return [
        Figure(
            "The engine's share of decoding a tool call", "under 1%", f"{share:.2%}", share < 0.01
        ),
        replace(speed, result=f"{speed.result}; {forced / our_tokens:.0%} are forced"),
    ]


@torch.inference_mode()
def _with_xgrammar(
    subject: Subject, prompt: Prompt, compiled: Any, limit: int
) -> tuple[float, int]:
    cache = subject.network(subject.tensor(prompt)[:, :-1], logits_to_keep=1).cache
    began = perf_counter()
    processors = [LogitsProcessor(compiled)]
    tokens = subject.generate(
        prompt, cache=cache, logits_processor=processors, max_new_tokens=limit
    )
    return perf_counter() - began, len(tokens)


def _structural_tag(tools: Sequence[Row]) -> dict[str, Any]:
    calls = [
        {
            "type": "tag",
            "begin": f'<tool_call>[{{"name": "{tool["name"]}", "arguments": ',
            "content": {"type": "json_schema", "json_schema": tool["parameters"]},
            "end": "}]</tool_call>",
        }
        for tool in tools
    ]
    return {"type": "structural_tag", "format": {"type": "or", "elements": calls}}
