"""Classifies every token by what a leaf does with it, from one of its nodes, in one of three ways.

- A *walk* descends the vocabulary's trie beside the leaf, and so skips all that is rejected early.
- A *sweep* gives every node of the trie its state in one pass without branches. It skips nothing,
  but is four times as fast for each node, so a walk that proves wide gives way to it.
- A *circuit* is the leaf's own code, and is faster again. It doesn't count.

A token is *accepted* if it stays inside the leaf. It is *uncertain* if it doesn't, but could leave
the leaf with bytes to spare, so that only the caller can judge it. All others are rejected. An
accepted token's *need* is its weight plus the least with which the leaf can then finish.
"""

from agentgrammar.engine.jit.language import (
    I32,
    U32,
    Ref,
    Struct,
    Vec,
    View,
    call_address,
    trailing_zeros,
)
from agentgrammar.engine.kernels.fragments import ACCEPTING, UNBOUNDED, Fragments
from agentgrammar.engine.kernels.lexicon import TRIE_ROOT, Lexicon
from agentgrammar.engine.kernels.token_sets import clear_bit, set_bit

MOST_EXITS = 32
_WALK_SHARE = 4  # a walk gives up after a sixteenth of the trie

# What a sweep knows of a trie node, in one word. Adding a move's word to it takes that move.
_NODE_MASK = 0x7FF  # which node of the leaf, from 1; 0 once the leaf has rejected it
_WEIGHT_SHIFT = 11
_WEIGHT_MASK = 0xFFF
_EXITED = 1 << 23


class Exit(Struct):
    trie_node: I32
    weight: I32


class TokenClassifier(Struct):
    """Holds the latest result: as lists if it is `narrow`, and as bitmasks if it isn't."""

    lexicon: Ref[Lexicon]
    fragments: Ref[Fragments]
    narrow: bool
    greatest_need: int
    cost: int  # in trie nodes swept
    exits: Vec[Exit]  # where in the vocabulary's trie the leaf may end
    tokens: Vec[U32]  # the accepted ones; after a sweep, only on `list_needs`
    needs: Vec[I32]
    accepted: Vec[U32]
    uncertain: Vec[U32]

    swept: bool
    moves_leaf: int  # whose moves those are
    moves: Vec[U32]
    distances: Vec[I32]
    reached: Vec[U32]  # in the order of `by_depth`
    patience: int
    past_exit: Vec[I32]  # trie nodes under which every token is accepted or uncertain
    spilled: Vec[U32]

    def begin(self) -> None:
        """Start a narrow result, with nothing in it."""
        self.narrow, self.swept, self.greatest_need, self.cost = True, False, 0, 0
        self.exits.clear()
        self.tokens.clear()
        self.needs.clear()
        self.past_exit.clear()

    def classify(self, node: int) -> None:
        number, trie_size = self.fragments.nodes[node].leaf, len(self.lexicon.trie.nodes)
        leaf = self.fragments.leaves[number]
        patience = trie_size >> _WALK_SHARE if 0 < leaf.size <= _NODE_MASK else trie_size
        self.begin()
        self.patience = patience
        self._walk(TRIE_ROOT, node, 0, False)
        self.cost = (patience - self.patience) * 4
        self.narrow = self.patience >= 0 and len(self.exits) <= MOST_EXITS
        if self.patience < 0:
            self._sweep(number, node)
            self.cost += trie_size
        elif not self.narrow:
            self._widen_walk()

    def list_needs(self) -> None:
        """After `classify`, make sure of `tokens` and `needs`."""
        if not self.swept:
            return
        self.tokens.clear()
        self.needs.clear()
        for token in range(self.lexicon.size):
            reached = self.reached[self.lexicon.ends[token]]
            if reached & _NODE_MASK:
                self.tokens.append(token)
                self.needs.append(_need(reached, self.distances))

    def classify_by_circuit(self, node: int) -> None:
        start, planes = self.fragments.nodes[node], self.lexicon.planes
        circuit, blocks = self.fragments.leaves[start.leaf].circuit, len(planes.depths)
        accepted, uncertain, spilled = self.accepted, self.uncertain, self.spilled
        accepted.resize(planes.result_words())
        uncertain.resize(planes.result_words())
        spilled.resize(planes.result_words())
        call_address(
            circuit, planes.words, planes.depths, blocks, start.lane, accepted, uncertain, spilled
        )
        planes.put_in_id_order(accepted)
        planes.put_in_id_order(uncertain)
        planes.put_in_id_order(spilled)
        for index in range(self.lexicon.width):
            word = spilled[index]
            while word:
                self._judge(node, index * 32 + trailing_zeros(word))
                word &= word - 1
        self.narrow, self.greatest_need, self.cost = False, UNBOUNDED, 0  # no need is known

    def _judge(self, node: int, token: int) -> None:
        """Run one token that went through a node which the circuit leaves out."""
        exited = False
        for byte in self.lexicon.spellings.of(token):
            node = self.fragments.move(node, byte) >> 1
            if node == 0:
                if exited:
                    set_bit(self.uncertain, token)
                return
            exited = exited or self.fragments.accepts(node)
        set_bit(self.accepted, token)

    def _walk(self, at: int, node: int, weight: int, exited: bool) -> None:
        """Visit the children of a trie node that the leaf can read from `node`."""
        trie, fragments = self.lexicon.trie, self.fragments
        index = fragments.first_edge(node)
        row = fragments.nodes[node].row
        if row:
            for child in range(trie.nodes[at].children, trie.nodes[at].children_end):
                move = fragments.rows[row + trie.labels[child]]
                if move:
                    self._visit(child, move >> 1, weight + (move & 1), exited)
                elif exited:
                    self.past_exit.append(child)
            return
        if exited:
            self.past_exit.append(at)
        while index:
            edge = fragments.edges[index]  # read at once, since a visit may move it
            target, heavier, index = edge.target, weight + edge.argument, edge.next
            for byte in range(edge.first, edge.last + 1):
                child = trie.child(at, byte)
                if child:
                    self._visit(child, target, heavier, False)

    def _visit(self, at: int, node: int, weight: int, exited: bool) -> None:
        trie, reached = self.lexicon.trie, self.fragments.nodes[node]
        self.patience -= 1
        if self.patience < 0:
            return
        for entry in trie.ending_at(at):
            self.tokens.append(entry.token)
            self.needs.append(weight + reached.distance)
            self.greatest_need = max(self.greatest_need, weight + reached.distance)
        if trie.has_children(at):
            if reached.flags & ACCEPTING:
                exited = True
                self.exits.append(Exit(at, weight))
            self._walk(at, node, weight, exited)

    def _widen_walk(self) -> None:
        trie = self.lexicon.trie
        self._clear_bitmasks()
        for at in self.past_exit:
            for entry in trie.entries[trie.nodes[at].start : trie.nodes[at].end]:
                set_bit(self.uncertain, entry.token)
        for token in self.tokens:
            set_bit(self.accepted, token)
            clear_bit(self.uncertain, token)

    def _sweep(self, leaf: int, node: int) -> None:
        lexicon = self.lexicon
        self._tabulate(leaf)
        self.reached.resize(len(lexicon.trie.nodes))
        reached, moves, distances = self.reached[:], self.moves[:], self.distances[:]
        by_depth, ends = lexicon.by_depth[:], lexicon.ends[:]
        reached[TRIE_ROOT] = node - self.fragments.leaves[leaf].start + 1
        for at in range(TRIE_ROOT + 1, len(reached)):
            before = reached[by_depth[at] >> 8]
            move = moves[(before & _NODE_MASK) << 8 | by_depth[at] & 0xFF]
            reached[at] = ((before & ~_NODE_MASK) + (move & ~_EXITED)) | (move & _EXITED)
        reached[TRIE_ROOT] = 0  # where the tokens without bytes point

        self._clear_bitmasks()
        greatest = 0
        for index in range(lexicon.width):
            accepted, exited = 0, 0
            for bit in range(32):
                end = reached[ends[index * 32 + bit]]
                inside = int(end & _NODE_MASK != 0)
                accepted |= inside << bit
                exited |= int(end & _EXITED != 0) << bit
                greatest = max(greatest, _need(end, distances) * inside)
            self.accepted[index], self.uncertain[index] = accepted, exited & ~accepted
        self.swept, self.greatest_need = True, greatest

    def _tabulate(self, number: int) -> None:
        if self.moves_leaf == number:
            return
        fragments, leaf = self.fragments, self.fragments.leaves[number]
        self.moves_leaf = 0
        self.moves.clear()
        self.moves.resize((leaf.size + 1) << 8)
        self.distances.clear()
        self.distances.append(0)
        for node in fragments.nodes[leaf.start : leaf.start + leaf.size]:
            row, index = len(self.distances) << 8, node.edges
            self.distances.append(node.distance)
            while index:
                edge = fragments.edges[index]
                move = (edge.target - leaf.start + 1) | edge.argument << _WEIGHT_SHIFT
                if fragments.accepts(edge.target):
                    move |= _EXITED
                for byte in range(edge.first, edge.last + 1):
                    self.moves[row + byte] = move
                index = edge.next
        self.moves_leaf = number

    def _clear_bitmasks(self) -> None:
        self.accepted.clear()
        self.accepted.resize(self.lexicon.width)
        self.uncertain.clear()
        self.uncertain.resize(self.lexicon.width)


def _need(reached: int, distances: View[I32]) -> int:
    return (reached >> _WEIGHT_SHIFT & _WEIGHT_MASK) + distances[reached & _NODE_MASK]
