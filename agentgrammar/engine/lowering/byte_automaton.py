"""An automaton over code points, encoded as a DFA over bytes: what the core loads as a leaf.

The first nodes are the automaton's own states. The others lie inside a character, and are shared
wherever they lead to the same states. A character's weight sits on its last byte, since only then
is it known which character it is.
"""

from array import array
from collections import deque
from dataclasses import dataclass
from typing import Final

from agentgrammar.engine.jit.circuit import SPILL, Lane
from agentgrammar.engine.kernels.fragments import ACCEPTING, RATIONED, SPENDS
from agentgrammar.engine.lowering.memo import lowering_memo
from agentgrammar.engine.lowering.spellings import Tree, spell
from agentgrammar.errors import LimitError
from agentgrammar.grammar.automaton import Automaton
from agentgrammar.grammar.nodes import Encoding

MAX_LEAF_EDGES: Final = 300_000
"""How many edges a pattern may have once it is encoded as bytes."""

# A circuit's cost grows with its nodes, so it has only those that many tokens pass through.
_WIDE_LETTERS: Final = 20
_MOST_WIDE_STATES: Final = 16
_MOST_INNER_NODES: Final = 14
_LETTERS: Final = ((ord("A"), ord("Z")), (ord("a"), ord("z")))

ByteEdge = tuple[int, int, int, int]
"""`(first byte, last byte, target, weight)`."""


@dataclass(frozen=True)
class ByteAutomaton:
    nodes: "array[int]"
    """As `ByteNode`s."""
    ranges: "array[int]"
    """As `ByteRange`s."""
    lanes: tuple[Lane, ...]
    """Its circuit. A narrow automaton has none."""

    @property
    def size(self) -> int:
        """Roughly the bytes that it takes."""
        lane_edges = sum(len(lane.edges) for lane in self.lanes)
        return 1000 + 4 * (len(self.nodes) + len(self.ranges)) + 80 * lane_edges


@lowering_memo.sized(lambda result, automaton, *_: result.size + automaton.size)
def byte_automaton(automaton: Automaton, encoding: Encoding, budgeted: bool) -> ByteAutomaton:
    return _Encoder(automaton, encoding, budgeted).result()


class _Encoder:
    def __init__(self, automaton: Automaton, encoding: Encoding, budgeted: bool) -> None:
        self._states = len(automaton.edges)
        self._accepting = automaton.accepting
        self._budgeted = budgeted
        self._edges: list[tuple[ByteEdge, ...]] = [()] * self._states
        self._distances = _distances(automaton)
        self._inner: dict[tuple[ByteEdge, ...], int] = {}
        self._edge_count = 0
        for state, edges in enumerate(automaton.edges):
            ends: dict[tuple[int, int], int] = {}
            ranges = tuple(
                (first, last, ends.setdefault((target, weight), len(ends)))
                for first, last, target, weight in edges
            )
            self._edges[state] = self._graft(spell(ranges, encoding), list(ends), {})

    def result(self) -> ByteAutomaton:
        lanes = self._lanes()
        return ByteAutomaton(*self._tables(lanes), self._circuit(lanes))

    def _accepts(self, node: int) -> bool:
        return node < self._states and self._accepting[node]

    def _lanes(self) -> dict[int, int]:
        """The nodes that a circuit runs, numbered from 1. None, if the automaton is narrow."""
        wide = [state for state in range(self._states) if self._letters(state) >= _WIDE_LETTERS]
        del wide[_MOST_WIDE_STATES:]
        nodes = list(wide)
        for node in nodes:
            inner = (target for first, _, target, _ in self._edges[node] if first >= 0x80)
            nodes += [
                each for each in dict.fromkeys(inner) if each >= self._states and each not in nodes
            ]
            if len(nodes) > len(wide) + _MOST_INNER_NODES:
                nodes = wide
                break
        return {node: lane for lane, node in enumerate(nodes, 1)}

    def _circuit(self, lanes: dict[int, int]) -> tuple[Lane, ...]:
        return tuple(
            Lane(
                self._accepts(node),
                tuple(
                    (first, last, lanes.get(to, SPILL)) for first, last, to, _ in self._edges[node]
                ),
            )
            for node in lanes
        )

    def _tables(self, lanes: dict[int, int]) -> tuple["array[int]", "array[int]"]:
        nodes: list[int] = []
        ranges: list[int] = []
        for node, edges in enumerate(self._edges):
            flags = ACCEPTING * self._accepts(node)
            if self._budgeted:
                flags |= SPENDS * (node > 0) | RATIONED * (node < self._states)
            nodes += (flags, self._distances[node], lanes.get(node, 0))
            for edge in edges:
                ranges.append(node)
                ranges += edge
        return array("i", nodes), array("i", ranges)

    def _graft(
        self, tree: Tree, ends: list[tuple[int, int]], grafted: dict[int, int]
    ) -> tuple[ByteEdge, ...]:
        edges = []
        for first, last, following in tree:
            if isinstance(following, int):
                edges.append((first, last, *ends[following]))
                continue
            if id(following) not in grafted:
                grafted[id(following)] = self._inner_node(self._graft(following, ends, grafted))
            edges.append((first, last, grafted[id(following)], 0))
        self._edge_count += len(edges)
        if self._edge_count > MAX_LEAF_EDGES:
            raise LimitError(
                f"as bytes, a pattern has more than MAX_LEAF_EDGES ({MAX_LEAF_EDGES}) edges"
            )
        return tuple(edges)

    def _inner_node(self, edges: tuple[ByteEdge, ...]) -> int:
        node = self._inner.setdefault(edges, len(self._edges))
        if node == len(self._edges):
            self._edges.append(edges)
            self._distances.append(min([self._distances[edge[2]] + edge[3] for edge in edges]))
        return node

    def _letters(self, node: int) -> int:
        return sum(
            min(last, high) + 1 - max(first, low)
            for first, last, _, _ in self._edges[node]
            for low, high in _LETTERS
            if first <= high and low <= last
        )


def _distances(automaton: Automaton) -> list[int]:
    """For each state, the least weight on a path to an accepting one, by 0-1 BFS."""
    sources: list[set[tuple[int, int]]] = [set() for _ in automaton.edges]
    for state, edges in enumerate(automaton.edges):
        for _, _, target, weight in edges:
            sources[target].add((state, weight))
    found: dict[int, int] = {}
    queue = deque((state, 0) for state, accepts in enumerate(automaton.accepting) if accepts)
    while queue:
        state, distance = queue.popleft()
        if state not in found:
            found[state] = distance
            for source, weight in sources[state]:
                (queue.append if weight else queue.appendleft)((source, distance + weight))
    return [found[state] for state in range(len(sources))]
