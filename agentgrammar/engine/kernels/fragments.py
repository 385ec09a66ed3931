"""Lowered fragments: automata over bytes, tokens and calls, in one pool of nodes and edges.

A *structure* is nondeterministic and may call other fragments. A *leaf* is a DFA over bytes that
calls nothing: a pattern, free text or a trie of choices. Several fragments share one leaf when they
differ only in their bounds or their ban, so they share its splits too.

Index 0 means "none" for edges, rows and leaves. Node 0 is `ACCEPT`, which belongs to no fragment.
"""

from agentgrammar.engine.jit.language import I32, U8, Struct, Vec, View

ACCEPT = 0
UNBOUNDED = 2**31 - 1

# Kinds of edge. The first four read something.
BYTES = 0
PREFIX = 1  # a byte whose target other literals may branch from
SYMBOL = 2  # a token's id, or if negative the mark of a label
ANY_TOKEN = 3
EMPTY = 4
CALL = 5
COUNTED_CALL = 6

# Flags of a node.
ACCEPTING = 1
READS = 2
SPENDS = 4  # in budgeted text, past its start: a token that ends here is charged
RATIONED = 8  # in budgeted text, between characters: with the budget spent it reads no more

_MOST_BYTES_WITHOUT_ROW = 8
_CHOICE_SEPARATOR = 0xFF


class Node(Struct):
    fragment: I32  # in a structure
    leaf: I32
    edges: I32 = 0  # the first of a linked list
    row: I32 = 0  # where its 256 moves start, if it reads many bytes
    distance: I32 = 0  # the least weight on a path to an accepting node
    split: I32 = 0
    flags: U8 = 0
    lane: U8 = 0  # its number in the leaf's circuit, from 1


class Edge(Struct):
    kind: U8
    target: I32
    argument: I32 = 0  # the weight of a byte, a symbol, a list of exclusions, or a fragment
    first: U8 = 0
    last: U8 = 0
    next: I32 = 0


class Fragment(Struct):
    start: I32  # 0 until it is lowered
    owed: I32
    room: I32
    ban: I32


class Leaf(Struct):
    start: I32
    end: I32
    greatest_distance: I32 = 0
    budgeted: bool = False
    all_split: bool = False
    circuit_asked: bool = False
    circuit: int = 0
    cost: int = 0  # what its splits have cost so far


class Arc(Struct):
    """An edge as Python writes it. A `PREFIX` is the literal `text[argument:end]`."""

    kind: I32
    source: I32
    target: I32
    argument: I32
    end: I32


class ByteNode(Struct):
    flags: I32
    distance: I32
    lane: I32


class ByteRange(Struct):
    source: I32
    first: I32
    last: I32
    target: I32
    weight: I32


class Fragments(Struct):
    nodes: Vec[Node]
    edges: Vec[Edge]
    rows: Vec[I32]
    fragments: Vec[Fragment]
    leaves: Vec[Leaf]
    exclusions: Vec[I32]  # lists of tokens, each after its length

    def open(self) -> None:
        self.nodes.resize(1)
        self.nodes[ACCEPT].flags = READS  # so that the parser keeps it
        self.edges.resize(1)
        self.rows.resize(1)
        self.leaves.resize(1)

    def move(self, node: int, byte: int) -> int:
        """In a leaf: the target shifted left by one, plus the edge's weight. 0 if there is none."""
        if self.nodes[node].row:
            return self.rows[self.nodes[node].row + byte]
        index = self.nodes[node].edges
        while index:
            edge = self.edges[index]
            if edge.first <= byte <= edge.last:
                return edge.target << 1 | edge.argument
            index = edge.next
        return 0

    def literal_move(self, node: int, byte: int) -> int:
        """In a structure: the node to which `byte` leads, if no literal ends with it. Or 0."""
        index, target = self.nodes[node].edges, 0
        while index:
            edge = self.edges[index]
            if edge.kind <= PREFIX and edge.first == byte:
                if edge.kind == BYTES:
                    return 0
                target = edge.target
            index = edge.next
        return target

    def accepts(self, node: int) -> bool:
        return self.nodes[node].flags & ACCEPTING != 0

    def excluded(self, edge: Edge) -> View[I32]:
        start = edge.argument + 1
        return self.exclusions[start : start + self.exclusions[edge.argument]]

    def reads_symbol(self, edge: Edge, symbol: int) -> bool:
        if edge.kind == ANY_TOKEN and symbol >= 0:
            for token in self.excluded(edge):
                if token == symbol:
                    return False
            return True
        return edge.kind == SYMBOL and edge.argument == symbol

    def add_structure(
        self, fragment: int, size: int, arcs: View[Arc], text: View[U8], owed: int, room: int
    ) -> None:
        """Of its `size` nodes, the first is the start and the second is the only accepting one."""
        base = self._add_nodes(size, fragment, 0)
        self.nodes[base + 1].flags = ACCEPTING
        for arc in arcs:
            source, target = base + arc.source, base + arc.target
            if arc.kind == PREFIX:
                source = self._add_prefix(source, text[arc.argument : arc.end - 1])
                byte = text[arc.end - 1]
                self._link(source, Edge(BYTES, target, 0, byte, byte))
            else:
                self._link(source, Edge(arc.kind, target, arc.argument))
        self._define(fragment, Fragment(base, owed, room, 0))

    def add_automaton(self, nodes: View[ByteNode], ranges: View[ByteRange]) -> int:
        base = self._add_nodes(len(nodes), 0, len(self.leaves))
        leaf = Leaf(base, base + len(nodes), budgeted=nodes[0].flags & RATIONED != 0)
        for index in range(len(nodes)):
            given, node = nodes[index], self.nodes[base + index]
            node.flags, node.distance, node.lane = given.flags, given.distance, given.lane
            leaf.greatest_distance = max(leaf.greatest_distance, given.distance)
        for each in ranges:
            edge = Edge(BYTES, base + each.target, each.weight, each.first, each.last)
            self._link(base + each.source, edge)
        return self._add_leaf(leaf)

    def add_choices(self, packed: View[U8]) -> int:
        root, start = self._add_nodes(1, 0, len(self.leaves)), 0
        while start <= len(packed):
            length = packed[start:].find(_CHOICE_SEPARATOR)
            end = start + length if length >= 0 else len(packed)
            last = self._add_prefix(root, packed[start:end])
            self.nodes[last].flags |= ACCEPTING
            start = end + 1
        return self._add_leaf(Leaf(root, len(self.nodes)))

    def add_exclusions(self, tokens: View[I32]) -> int:
        start = len(self.exclusions)
        self.exclusions.append(len(tokens))
        self.exclusions.extend(tokens)
        return start

    def use_leaf(self, fragment: int, leaf: int, owed: int, room: int, banned: int) -> None:
        """Define a fragment as a leaf, within bounds and less what the leaf `banned` accepts."""
        start, ban = self.leaves[leaf].start, self.leaves[banned].start
        self._define(fragment, Fragment(start, owed, room, ban))

    def _define(self, number: int, fragment: Fragment) -> None:
        self.fragments.resize(max(len(self.fragments), number + 1))
        self.fragments[number] = fragment

    def _add_nodes(self, count: int, fragment: int, leaf: int) -> int:
        base = len(self.nodes)
        self.nodes.resize(base + count)
        for node in self.nodes[base:]:
            node.fragment, node.leaf = fragment, leaf
        return base

    def _link(self, source: int, edge: Edge) -> None:
        node = self.nodes[source]
        edge.next = node.edges
        self.edges.append(edge)
        node.edges = len(self.edges) - 1
        if edge.kind <= ANY_TOKEN:
            node.flags |= READS

    def _add_prefix(self, node: int, text: View[U8]) -> int:
        """Literals from one node share their prefixes, so any set of them forms a trie."""
        for byte in text:
            index = self.nodes[node].edges
            while index and (self.edges[index].kind != PREFIX or self.edges[index].first != byte):
                index = self.edges[index].next
            if index:
                node = self.edges[index].target
            else:
                self.nodes.append(Node(self.nodes[node].fragment, self.nodes[node].leaf))
                self._link(node, Edge(PREFIX, len(self.nodes) - 1, 0, byte, byte))
                node = len(self.nodes) - 1
        return node

    def _add_leaf(self, leaf: Leaf) -> int:
        for node in self.nodes[leaf.start : leaf.end]:
            width, index = 0, node.edges
            while index:
                edge = self.edges[index]
                width, index = width + edge.last - edge.first + 1, edge.next
            if width > _MOST_BYTES_WITHOUT_ROW:
                self._add_row(node)
        self.leaves.append(leaf)
        return len(self.leaves) - 1

    def _add_row(self, node: Node) -> None:
        row = len(self.rows)
        self.rows.resize(row + 256)
        index = node.edges
        while index:
            edge = self.edges[index]
            for byte in range(edge.first, edge.last + 1):
                self.rows[row + byte] = edge.target << 1 | edge.argument
            index = edge.next
        node.row = row
