"""Whole first turns, prompt included: ours, ours without each mechanism, and the peers'.

All the sides take a case before any takes the next, so a machine that drifts slows them alike.
"""

import json
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from time import perf_counter
from typing import Any, Final

from agentgrammar.models import Prompt, TransformersModel
from agentgrammar.turns import prepare
from benchmarks.accuracy.alone import read_calls
from benchmarks.accuracy.records import Call
from benchmarks.report import table
from benchmarks.runtime.peers import Peer
from benchmarks.runtime.subject import Case, Subject

OURS: Final = "Ours, with the defaults"
INT8: Final = "Ours, `int8=True`"
_VARIANTS: Final[Mapping[str, Mapping[str, Any]]] = {
    OURS: {},
    INT8: {"int8": True},
    "Ours, without drafts": {"drafts": False},
    "Ours, without fast weights": {"plain_weights": True},
    "Ours, without prefix reuse": {"kv_cache_bytes": 0},
}


@dataclass
class Score:
    seconds: float = 0
    right: int = 0
    tokens: int = 0
    """Written in the turns that call tools, as are the `passes`."""
    passes: int = 0
    engine_seconds: float = 0


async def race(
    subject: Subject, cases: Sequence[Case], peers: Mapping[str, Peer]
) -> dict[str, Score]:
    """The first case warms every side up, and isn't counted."""
    on_cpu = subject.network.device.type == "cpu"
    variants = {name: own for name, own in _VARIANTS.items() if on_cpu or name != INT8}
    with ExitStack() as opened:
        models = {
            name: opened.enter_context(subject.model(**own)) for name, own in variants.items()
        }
        scores = {name: Score() for name in (*models, *peers)}
        for number, case in enumerate(cases):
            counted = scores if number else {name: Score() for name in scores}
            for name, model in models.items():
                prompt = await _our_turn(model, case, counted[name])
            for name, peer in peers.items():
                _their_turn(subject, peer, prompt, case, counted[name])
            print(f"\r{number} of {len(cases) - 1} turns", end=" ", file=sys.stderr)
    return scores


def race_table(scores: Mapping[str, Score]) -> str:
    rows = [
        [
            name,
            f"{score.seconds:.1f}",
            f"{score.seconds / scores[OURS].seconds:.2f}",
            str(score.right),
            f"{score.tokens / score.passes:.1f}" if score.passes else "1",
        ]
        for name, score in scores.items()
    ]
    return table(["", "Seconds", "Beside the first", "Right", "Tokens a pass"], rows)


async def _our_turn(model: TransformersModel, case: Case, score: Score) -> Prompt:
    before, began = model.timings(), perf_counter()
    turn = await prepare(model, case.request)
    reply = await turn.reply()
    score.seconds += perf_counter() - began
    after = model.timings()
    score.engine_seconds += after.engine_seconds - before.engine_seconds
    if calls := [
        Call(one.tool_name, json.loads(one.arguments)) for one in reply.message.tool_calls
    ]:
        score.tokens += reply.usage.output_tokens
        score.passes += after.forward_passes - before.forward_passes
    score.right += reply.stop_reason != "length" and not reply.rejected and case.are_right(calls)
    return turn.prompt


def _their_turn(subject: Subject, peer: Peer, prompt: Prompt, case: Case, score: Score) -> None:
    limit, began = case.request.settings.max_tokens or 0, perf_counter()
    tokens = peer(prompt, limit)
    score.seconds += perf_counter() - began
    score.right += len(tokens) < limit and case.are_right(
        read_calls(subject.tokenizer.decode(tokens))
    )
