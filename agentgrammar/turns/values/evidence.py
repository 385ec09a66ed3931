"""What the back end said of each token, and which tokens wrote which value.

Values are found in JSON, which in some dialects is decoded from other text. So a `Source` records
where in the output each part of one JSON text came from.
"""

import math
from bisect import bisect_right
from dataclasses import dataclass, field
from typing import NamedTuple

from agentgrammar.grammar.schema.cases import NumberCase, StringCase, WordCase
from agentgrammar.models import TextChunk, TokenChunk
from agentgrammar.turns.values.tree import Node


class _Stretch(NamedTuple):
    start: int
    """In bytes of the output."""
    text: str
    decoded_length: int


@dataclass(slots=True)
class Source:
    _starts: list[int] = field(default_factory=list)  # in characters of the JSON
    _stretches: list[_Stretch] = field(default_factory=list)
    _length: int = 0

    def add(self, decoded: str, text: str, start: int) -> None:
        """The JSON goes on with `decoded`, which came from `text` at `start` in the output."""
        self._starts.append(self._length)
        self._stretches.append(_Stretch(start, text, len(decoded)))
        self._length += len(decoded)

    def offset(self, position: int) -> int:
        """Where a character of the JSON, or its end, lies in the output."""
        index = bisect_right(self._starts, position) - 1
        start, text, decoded_length = self._stretches[index]
        # Exact where decoding kept the length, and otherwise still within the same token or two.
        within = (position - self._starts[index]) * len(text) // decoded_length
        return start + len(text[:within].encode())


class Evidence:
    def __init__(self) -> None:
        self.chunks: list[TokenChunk | TextChunk] = []
        self.ends: list[int] = []
        """Where each chunk ends in the output."""

    def add(self, chunk: TokenChunk | TextChunk, end: int) -> None:
        self.chunks.append(chunk)
        self.ends.append(end)

    def chunk_at(self, offset: int) -> int:
        return min(bisect_right(self.ends, offset), len(self.ends) - 1)

    def of(self, node: Node, source: Source) -> range:
        """The chunks that wrote `node`, with the one that ended it: that was a choice too."""
        first = node.start + (node.kind is StringCase)
        last = node.end - (node.kind not in (NumberCase, WordCase))
        return range(self.chunk_at(source.offset(first)), self.chunk_at(source.offset(last)) + 1)

    def forced_nodes(self, root: Node, source: Source) -> set[Node]:
        marked = {index for index in self.of(root, source) if self.chunks[index].overruled}
        if not marked:
            return set()
        return {node for node in root.walk() if not marked.isdisjoint(self.of(node, source))}

    def confidence(self, root: Node, source: Source) -> dict[str, float]:
        """A list's or an object's is the product of its members'. Empty with no probabilities."""
        nodes, known = list(root.walk()), dict[Node, float]()
        for node in reversed(nodes):
            factors: list[float | None] = [known[child] for child in node.children] or [
                getattr(self.chunks[index], "probability", None) for index in self.of(node, source)
            ]
            if None in factors:
                return {}
            known[node] = math.prod(factor or 0.0 for factor in factors)
        return {node.path: known[node] for node in nodes}
