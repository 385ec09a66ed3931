"""The probability of every member of a small closed set, and not only of the one that was written.

The model is taken back to where the value began, and made to write each member in turn. Those
requests run side by side and share the cached prefix, so they cost a few passes in all.
"""

import asyncio
import json
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import aclosing
from typing import Any, Final

from agentgrammar.grammar import literal, sequence, text
from agentgrammar.grammar.schema.cases import Case, NumberCase, StringCase, WordCase
from agentgrammar.models import Model, Prompt, Sampling, TokenChunk
from agentgrammar.models.sampling import ValueGrammars
from agentgrammar.overruled import Options
from agentgrammar.turns.values.evidence import Evidence, Source
from agentgrammar.turns.values.review import Review
from agentgrammar.turns.values.tree import Node

MAX_SCORED_OPTIONS: Final = 20

ReadAfter = Callable[[Sequence[int]], Prompt]
"""Gives what the model had read when it had written some of a turn's tokens."""

_NEARBY_BYTES: Final = 16  # how far from its estimated place a value is looked for
# As JSON writes a value, without a string's quotes; and as raw text or Python does.
_SPELLINGS: Final[tuple[Callable[[Any], str], ...]] = (
    lambda value: json.dumps(value, ensure_ascii=False).removeprefix('"').removesuffix('"'),
    str,
)


class OptionScorer:
    def __init__(
        self, model: Model, read_after: ReadAfter, evidence: Evidence, output: bytearray
    ) -> None:
        self._model, self._read_after = model, read_after
        self._evidence, self._output = evidence, output

    async def options(self, review: Review, source: Source) -> Options:
        found = {}
        for node, case in review.cases.items() if review.confidence else ():
            members = list(_members(case))
            if 1 < len(members) <= MAX_SCORED_OPTIONS and (
                scores := await self._scores(node, source, members)
            ):
                found[node.path] = scores
        return found

    async def _scores(self, node: Node, source: Source, members: list[Any]) -> dict[Any, float]:
        output, evidence = self._output, self._evidence
        near = source.offset(node.start + (node.kind is StringCase))
        places = (near + sign * way for way in range(_NEARBY_BYTES) for sign in (1, -1))
        spellings = [(spell, spell(json.loads(node.text)).encode()) for spell in _SPELLINGS]
        hits = ((at, *one) for at in places for one in spellings if output.startswith(one[1], at))
        if not (hit := next(hits, None)):
            return {}
        start, spell, written = hit
        first = evidence.chunk_at(start)
        head = output[evidence.ends[first - 1] if first else 0 : start].decode(errors="ignore")
        # What ended the value ends each member, or `a` would get the probability of `ab` too.
        closer = output[start + len(written) :][:1].decode(errors="ignore")
        closer = closer if closer and not self._is_control(start + len(written)) else ""
        before = [chunk.token for chunk in evidence.chunks[:first] if isinstance(chunk, TokenChunk)]
        prompt = self._read_after(before)
        scores = await asyncio.gather(
            *(self._probability(prompt, head + spell(member) + closer) for member in members)
        )
        total = sum(scores)
        return {m: score / total for m, score in zip(members, scores, strict=True)} if total else {}

    def _is_control(self, offset: int) -> bool:
        chunk, vocabulary = (
            self._evidence.chunks[self._evidence.chunk_at(offset)],
            self._model.vocabulary,
        )
        return isinstance(chunk, TokenChunk) and not (vocabulary and vocabulary.tokens[chunk.token])

    async def _probability(self, prompt: Prompt, continuation: str) -> float:
        vocabulary, left, factors = self._model.vocabulary, len(continuation.encode()), []
        assert vocabulary
        grammar = sequence(literal(continuation), text())
        sampling = Sampling(max_tokens=max(left, 1), values=ValueGrammars(grammar, text()))
        async with aclosing(self._model.generate(prompt, grammar, sampling)) as chunks:
            async for chunk in chunks:
                if left <= 0 or not isinstance(chunk, TokenChunk):
                    break
                factors.append(chunk.probability or 0.0)
                left -= len(vocabulary.tokens[chunk.token])
        return math.prod(factors)


def _members(case: Case) -> Iterator[Any]:
    if isinstance(case, WordCase):
        yield from (json.loads(word) for word in sorted(case.values - {"null"}))
    elif isinstance(case, NumberCase):
        yield from (int(n) if n.denominator == 1 else float(n) for n in sorted(case.values or ()))
    elif isinstance(case, StringCase) and len(case.values or ()) <= MAX_SCORED_OPTIONS:
        yield from sorted(case.values or ())
