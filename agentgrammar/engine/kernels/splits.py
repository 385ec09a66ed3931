"""How each node of a leaf splits the vocabulary, whichever grammar the leaf is in.

A token is *accepted* if it stays inside the leaf. It is *uncertain* if it doesn't, but could leave
the leaf with bytes to spare, so that only the caller can judge it. All others are rejected.

A narrow split lists its exits: the nodes of the vocabulary's trie at which the leaf may end. A wide
one has too many, so it keeps the uncertain set, and on demand builds from that a trie of the tails
that start with a given byte. A JSON string, say, is only ever asked for those that start with `"`.

Splits ignore bounds. Under one, an accepted token's *need* is its weight plus the least with which
the leaf can then finish, and the tokens that need more than the room are taken out.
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
from agentgrammar.engine.kernels.fragments import ACCEPTING, Fragments
from agentgrammar.engine.kernels.lexicon import TRIE_ROOT, Lexicon
from agentgrammar.engine.kernels.signals import WantsCircuit
from agentgrammar.engine.kernels.table import MISSING, Table
from agentgrammar.engine.kernels.token_sets import NO_TOKENS, TokenSets, clear_bit, set_bit
from agentgrammar.engine.kernels.trie import Entry, Trie

_MOST_EXITS = 32
_UNRANKED = -1


class Exit(Struct):
    trie_node: I32
    weight: I32


class Split(Struct):
    accepted: I32
    uncertain: I32 = NO_TOKENS  # a wide split always has a set of its own
    exits_start: I32 = 0
    exits_end: I32 = 0
    greatest_need: I32 = _UNRANKED
    levels: I32 = 0  # where its levels start, one for each room up to the greatest need


class Level(Struct):
    """The accepted tokens that fit one room: a prefix of those ranked by need."""

    end: int
    tokens: I32  # as a set, once it has been asked for


class Splits(Struct):
    lexicon: Ref[Lexicon]
    fragments: Ref[Fragments]
    sets: Ref[TokenSets]
    circuit_cost: int  # how many trie nodes can be walked in the time that a circuit compiles
    splits: Vec[Split]
    exits: Vec[Exit]
    levels: Vec[Level]
    ranked: Vec[U32]
    tails: Trie
    tail_roots: Table
    hits: int
    misses: int
    by_circuit: int

    # What the walk in progress has found.
    ranking: bool
    accepted: Vec[U32]
    needs: Vec[I32]
    found_exits: Vec[Exit]
    past_exit: Vec[I32]  # trie nodes under which every token is accepted or uncertain
    walked: int
    words: Vec[U32]

    def of(self, node: int, ranked: bool) -> int:
        """The split of a leaf's node. With `ranked`, it also knows its tokens' needs."""
        number = self.fragments.nodes[node].split
        if number and not (ranked and self.splits[number].greatest_need == _UNRANKED):
            self.hits += 1
            return number
        if ranked or not self._has_circuit(node):
            self._walk_from(node, ranked)
            if number == 0:
                self._add_walked()
        else:
            self._add_by_circuit(node)
        self.misses += 1
        if number == 0:
            number = len(self.splits) - 1
            self.fragments.nodes[node].split = number
        if ranked:
            self._rank(self.splits[number])
        return number

    def within(self, number: int, room: int) -> int:
        """The set of the accepted tokens that fit `room`."""
        split = self.splits[number]
        if room >= split.greatest_need:  # always, for an unbounded item
            return split.accepted
        level = self.levels[split.levels + 1 + room]
        start = self.levels[split.levels].end
        end = self.levels[split.levels + 1 + split.greatest_need].end
        if level.tokens == NO_TOKENS:
            fitting, over = self.ranked[start : level.end], self.ranked[level.end : end]
            if len(fitting) <= len(over) or self.sets.is_few(len(fitting)):
                level.tokens = self.sets.from_list(fitting)
            else:
                self._load(split.accepted)
                for token in over:
                    clear_bit(self.words, token)
                level.tokens = self.sets.from_words(self.words)
        return level.tokens

    def tails_from(self, node: int, byte: int, of_accepted: bool) -> int:
        """The root of a trie of what follows each exit before `byte`, in the uncertain tokens.

        `of_accepted` adds the accepted ones, for when a bound may keep them from staying inside.
        """
        number = self.fragments.nodes[node].split
        key = number << 9 | byte << 1 | int(of_accepted)
        root = self.tail_roots.get(key)
        if root != MISSING:
            return root
        split, lexicon = self.splits[number], self.lexicon
        self._load(split.uncertain)
        if of_accepted:
            self.sets.add_to(split.accepted, self.words)
        start, holding = len(self.tails.entries), lexicon.holding(byte)
        for index in range(lexicon.width):
            word = self.words[index] & holding[index]
            while word:
                self._add_tails(node, index * 32 + trailing_zeros(word), byte)
                word &= word - 1
        root = self.tails.build(lexicon.spellings, start)
        self.tail_roots.add(key, root)
        return root

    def _load(self, tokens: int) -> None:
        self.words.clear()
        self.words.resize(self.lexicon.width)
        self.sets.add_to(tokens, self.words)

    def _add_tails(self, node: int, token: int, byte: int) -> None:
        spelling, weight = self.lexicon.spellings.of(token), 0
        for offset in range(1, len(spelling)):
            move = self.fragments.move(node, spelling[offset - 1])
            if move == 0:
                return
            node, weight = move >> 1, weight + (move & 1)
            if spelling[offset] == byte and self.fragments.accepts(node):
                self.tails.entries.append(Entry(token, offset, weight))

    # By walking the vocabulary's trie

    def _walk_from(self, node: int, ranking: bool) -> None:
        self.ranking, self.walked = ranking, 0
        self.accepted.clear()
        self.needs.clear()
        self.found_exits.clear()
        self.past_exit.clear()
        self._walk(TRIE_ROOT, node, 0, False)
        self.fragments.leaves[self.fragments.nodes[node].leaf].walked += self.walked

    def _walk(self, at: int, node: int, weight: int, exited: bool) -> None:
        """Visit the children of a trie node that the leaf can read from `node`."""
        trie, fragments = self.lexicon.trie, self.fragments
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
        index = fragments.nodes[node].edges
        while index:
            edge = fragments.edges[index]
            for byte in range(edge.first, edge.last + 1):
                child = trie.child(at, byte)
                if child:
                    self._visit(child, edge.target, weight + edge.argument, False)
            index = edge.next

    def _visit(self, at: int, node: int, weight: int, exited: bool) -> None:
        trie, reached = self.lexicon.trie, self.fragments.nodes[node]
        self.walked += 1
        for entry in trie.ending_at(at):
            self.accepted.append(entry.token)
            if self.ranking:
                self.needs.append(weight + reached.distance)
        if trie.has_children(at):
            if reached.flags & ACCEPTING:
                exited = True
                if len(self.found_exits) <= _MOST_EXITS:
                    self.found_exits.append(Exit(at, weight))
            self._walk(at, node, weight, exited)

    def _add_walked(self) -> None:
        split = Split(self.sets.from_list(self.accepted))
        if len(self.found_exits) <= _MOST_EXITS:
            split.exits_start = len(self.exits)
            self.exits.extend(self.found_exits)
            split.exits_end = len(self.exits)
        else:
            split.uncertain = self._uncertain(split.accepted)
        self.splits.append(split)

    def _uncertain(self, accepted: int) -> int:
        trie = self.lexicon.trie
        self._load(NO_TOKENS)
        for at in self.past_exit:
            for entry in trie.entries[trie.nodes[at].start : trie.nodes[at].end]:
                set_bit(self.words, entry.token)
        self.sets.remove_from(accepted, self.words)
        return self.sets.from_words(self.words)

    def _rank(self, split: Split) -> None:
        """A counting sort of the walk's accepted tokens. The first level marks where they start."""
        greatest = 0
        for need in self.needs:
            greatest = max(greatest, need)
        first = len(self.levels)
        self.levels.resize(first + greatest + 3)
        levels = self.levels[first:]
        levels[0].end = len(self.ranked)
        levels[1].end = len(self.ranked)
        for need in self.needs:
            levels[need + 2].end += 1
        for need in range(1, greatest + 2):
            levels[need + 1].end += levels[need].end
        self.ranked.resize(len(self.ranked) + len(self.needs))
        for index in range(len(self.needs)):
            level = levels[self.needs[index] + 1]
            self.ranked[level.end] = self.accepted[index]
            level.end += 1
        split.greatest_need, split.levels = greatest, first

    # By the leaf's circuit

    def _has_circuit(self, node: int) -> bool:
        number = self.fragments.nodes[node].leaf
        leaf = self.fragments.leaves[number]
        if self.fragments.nodes[node].lane == 0:
            return False
        if not leaf.circuit_asked and leaf.walked >= self.circuit_cost:
            raise WantsCircuit(number)
        return leaf.circuit != 0

    def _add_by_circuit(self, node: int) -> None:
        start, planes = self.fragments.nodes[node], self.lexicon.planes
        size = planes.result_words()
        self.words.resize(3 * size)
        accepted, uncertain = self.words[:size], self.words[size : 2 * size]
        spilled = self.words[2 * size :]
        circuit, blocks = self.fragments.leaves[start.leaf].circuit, len(planes.depths)
        call_address(
            circuit, planes.words, planes.depths, blocks, start.lane, accepted, uncertain, spilled
        )
        planes.put_in_id_order(accepted)
        planes.put_in_id_order(uncertain)
        planes.put_in_id_order(spilled)
        for index in range(self.lexicon.width):
            word = spilled[index]
            while word:
                self._judge(node, index * 32 + trailing_zeros(word), accepted, uncertain)
                word &= word - 1
        self.by_circuit += 1
        self.splits.append(Split(self.sets.from_words(accepted), self.sets.from_words(uncertain)))

    def _judge(self, node: int, token: int, accepted: View[U32], uncertain: View[U32]) -> None:
        """Run one token that went through a node which the circuit leaves out."""
        exited = False
        for byte in self.lexicon.spellings.of(token):
            node = self.fragments.move(node, byte) >> 1
            if node == 0:
                if exited:
                    set_bit(uncertain, token)
                return
            exited = exited or self.fragments.accepts(node)
        set_bit(accepted, token)
