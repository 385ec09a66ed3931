"""Lowered fragments: automata over bytes, tokens and calls, in one pool of nodes and edges.

A *structure* is nondeterministic and may call other fragments. A *leaf* is a DFA over bytes that
calls nothing: a pattern, free text or a trie of choices. Several fragments share one leaf when they
differ only in their bounds or their ban, so they share its splits too.

Index 0 means "none" throughout, but that node 0 is `ACCEPT`, which belongs to no fragment.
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

_MOST_BYTES_WITHOUT_ROW = 12
_CHOICE_SEPARATOR = 0xFF
_SHORT_TEXT = 512  # so few literals will mostly be read, and their trie is built at once


class Node(Struct):
    fragment: I32  # in a structure
    leaf: I32
    unread: I32 = 0  # the first of a linked list of the literals that have no edge from here yet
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


class Literal(Struct):
    """The part of a text that isn't in the trie yet."""

    position: I32
    end: I32
    target: I32  # 0 in a choice
    next: I32 = 0


class Leaf(Struct):
    start: I32
    size: I32 = 0  # its nodes lie side by side, but for a choice's, and then this is 0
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
    text: Vec[U8]
    literals: Vec[Literal]
    children: Vec[I32]  # by byte, while a node gets its edges
    exclusions: Vec[I32]  # lists of tokens, each after its length

    def open(self) -> None:
        self.nodes.resize(1)
        self.nodes[ACCEPT].flags = READS  # so that the parser keeps it
        self.edges.resize(1)
        self.rows.resize(1)
        self.leaves.resize(1)
        self.literals.resize(1)
        self.children.resize(256)

    def first_edge(self, node: int) -> int:
        """A trie is built only where it is visited, so this may move nodes and edges."""
        if self.nodes[node].unread:
            self._branch(node)
        return self.nodes[node].edges

    def move(self, node: int, byte: int) -> int:
        """In a leaf: the target shifted left by one, plus the edge's weight. 0 if there is none."""
        index = self.first_edge(node)
        if self.nodes[node].row:
            return self.rows[self.nodes[node].row + byte]
        while index:
            edge = self.edges[index]
            if edge.first <= byte <= edge.last:
                return edge.target << 1 | edge.argument
            index = edge.next
        return 0

    def literal_move(self, node: int, byte: int) -> int:
        """In a trie: the node to which `byte` leads, if no literal ends with it. Or 0."""
        if self.nodes[node].leaf:
            target = self.move(node, byte) >> 1
            return 0 if self.accepts(target) else target
        index, target = self.first_edge(node), 0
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
        base, offset = self._add_nodes(size, fragment, 0), len(self.text)
        self.nodes[base + 1].flags = ACCEPTING
        self.text.extend(text)
        for arc in arcs:
            source, target = base + arc.source, base + arc.target
            if arc.kind == PREFIX:
                self._add_literal(source, offset + arc.argument, offset + arc.end, target)
            else:
                self._link(source, Edge(arc.kind, target, arc.argument))
        node = base
        while len(text) <= _SHORT_TEXT and node < len(self.nodes):
            self.first_edge(node)
            node += 1
        self._define(fragment, Fragment(base, owed, room, 0))

    def add_automaton(self, nodes: View[ByteNode], ranges: View[ByteRange]) -> int:
        base = self._add_nodes(len(nodes), 0, len(self.leaves))
        leaf = Leaf(base, len(nodes), budgeted=nodes[0].flags & RATIONED != 0)
        for index in range(len(nodes)):
            given, node = nodes[index], self.nodes[base + index]
            node.flags, node.distance, node.lane = given.flags, given.distance, given.lane
            leaf.greatest_distance = max(leaf.greatest_distance, given.distance)
        for each in ranges:
            edge = Edge(BYTES, base + each.target, each.weight, each.first, each.last)
            self._link(base + each.source, edge)
        for node in self.nodes[base:]:
            self._tabulate(node)
        self.leaves.append(leaf)
        return len(self.leaves) - 1

    def add_choices(self, packed: View[U8]) -> int:
        root, start = self._add_nodes(1, 0, len(self.leaves)), len(self.text)
        self.text.extend(packed)
        self.text.append(_CHOICE_SEPARATOR)
        while start < len(self.text):
            end = start + self.text[start:].find(_CHOICE_SEPARATOR)
            self._add_literal(root, start, end, 0)
            start = end + 1
        self.leaves.append(Leaf(root))
        return len(self.leaves) - 1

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

    def _add_literal(self, source: int, start: int, end: int, target: int) -> None:
        self.literals.append(Literal(start, end, target))
        self._arrive(len(self.literals) - 1, self.nodes[source])

    def _arrive(self, number: int, node: Node) -> None:
        literal = self.literals[number]
        if literal.position == literal.end:  # only a choice gets this far
            node.flags |= ACCEPTING
        else:
            node.flags |= READS
            literal.next, node.unread = node.unread, number

    def _branch(self, node: int) -> None:
        """Deal the literals at a node out to its children. So any set of them forms a trie."""
        first_child, index = len(self.nodes), self.nodes[node].unread
        while index:
            literal = self.literals[index]
            byte, following = self.text[literal.position], literal.next
            literal.position += 1
            if literal.position == literal.end and literal.target:
                self._link(node, Edge(BYTES, literal.target, 0, byte, byte))
            else:
                if self.children[byte] < first_child:
                    self.children[byte] = len(self.nodes)
                    self.nodes.append(Node(self.nodes[node].fragment, self.nodes[node].leaf))
                    self._link(node, Edge(PREFIX, self.children[byte], 0, byte, byte))
                self._arrive(index, self.nodes[self.children[byte]])
            index = following
        self.nodes[node].unread = 0
        if self.nodes[node].leaf:
            self._tabulate(self.nodes[node])

    def _tabulate(self, node: Node) -> None:
        """Give a leaf's node a row, if it reads many bytes."""
        width, index = 0, node.edges
        while index:
            edge = self.edges[index]
            width, index = width + edge.last - edge.first + 1, edge.next
        if width <= _MOST_BYTES_WITHOUT_ROW:
            return
        row = len(self.rows)
        self.rows.resize(row + 256)
        index = node.edges
        while index:
            edge = self.edges[index]
            for byte in range(edge.first, edge.last + 1):
                self.rows[row + byte] = edge.target << 1 | edge.argument
            index = edge.next
        node.row = row
