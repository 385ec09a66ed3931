"""The cache of how each node of a leaf splits the vocabulary, whichever grammar the leaf is in.

`token_classifier.py` defines the terms, and does the work. A narrow split lists its exits. A wide
one has too many, so it keeps the uncertain set, and on demand builds from that a trie of the tails
that start with a given byte. A JSON string, say, is only ever asked for those that start with `"`.

Splits ignore bounds. Near one, the accepted tokens are ranked by need, and the set for each room is
a prefix of that ranking.
"""

from agentgrammar.engine.jit.language import I32, U32, Ref, Struct, Vec, trailing_zeros
from agentgrammar.engine.kernels.fragments import UNBOUNDED, Fragments
from agentgrammar.engine.kernels.lexicon import Lexicon
from agentgrammar.engine.kernels.signals import WantsCircuit
from agentgrammar.engine.kernels.table import MISSING, Table
from agentgrammar.engine.kernels.token_classifier import Exit, TokenClassifier
from agentgrammar.engine.kernels.token_sets import NO_TOKENS, TokenSets, clear_bit
from agentgrammar.engine.kernels.trie import Entry, Trie


class Split(Struct):
    accepted: I32
    greatest_need: I32
    uncertain: I32 = NO_TOKENS  # a wide split always has a set of its own
    exits_start: I32 = 0
    exits_end: I32 = 0
    levels: I32 = 0  # once ranked, where its levels start: one for each room up to the greatest


class Level(Struct):
    end: int  # of the ranked tokens that fit its room
    tokens: I32  # those as a set, once it has been asked for


class Splits(Struct):
    lexicon: Ref[Lexicon]
    fragments: Ref[Fragments]
    sets: Ref[TokenSets]
    classifier: Ref[TokenClassifier]
    circuit_cost: int  # how many trie nodes can be swept in the time that a circuit compiles
    splits: Vec[Split]
    exits: Vec[Exit]
    levels: Vec[Level]
    ranked: Vec[U32]
    tails: Trie
    tail_roots: Table
    words: Vec[U32]
    hits: int
    misses: int
    by_circuit: int

    def of(self, node: int, room: int) -> Split:
        """The split of a leaf's node, ranked if some of its tokens don't fit `room`."""
        number, classifier = self.fragments.nodes[node].split, self.classifier
        is_classified = False
        if number:
            self.hits += 1
        else:
            is_classified = room != UNBOUNDED or not self._has_circuit(node)
            if is_classified:
                classifier.classify(node)
            else:
                classifier.classify_by_circuit(node)
                self.by_circuit += 1
            number = self.keep(node)
        split = self.splits[number]
        if room < split.greatest_need and split.levels == 0:
            if not is_classified:
                classifier.classify(node)
            split.greatest_need = classifier.greatest_need
            if room < split.greatest_need:
                self._rank(split)
        return split

    def within(self, split: Split, room: int) -> int:
        """The set of the accepted tokens that fit `room`."""
        if room >= split.greatest_need:
            return split.accepted
        level = self.levels[split.levels + room]
        if level.tokens == NO_TOKENS:
            start = self.levels[split.levels - 1].end
            end = self.levels[split.levels + split.greatest_need].end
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

    def keep(self, node: int) -> int:
        """Store the classifier's result as a node's split."""
        classifier, split = self.classifier, Split(NO_TOKENS, self.classifier.greatest_need)
        if classifier.narrow:
            split.accepted, split.exits_start = (
                self.sets.from_list(classifier.tokens),
                len(self.exits),
            )
            self.exits.extend(classifier.exits)
            split.exits_end = len(self.exits)
        else:
            split.accepted = self.sets.from_words(classifier.accepted)
            split.uncertain = self.sets.from_words(classifier.uncertain)
        self.splits.append(split)
        self.fragments.nodes[node].split = len(self.splits) - 1
        self.fragments.leaves[self.fragments.nodes[node].leaf].cost += classifier.cost
        self.misses += 1
        return len(self.splits) - 1

    def _has_circuit(self, node: int) -> bool:
        number = self.fragments.nodes[node].leaf
        leaf = self.fragments.leaves[number]
        if self.fragments.nodes[node].lane == 0:
            return False
        if not leaf.circuit_asked and leaf.cost >= self.circuit_cost:
            raise WantsCircuit(number)
        return leaf.circuit != 0

    def _rank(self, split: Split) -> None:
        """A counting sort of the classifier's tokens. An extra level in front marks their start."""
        classifier, first = self.classifier, len(self.levels)
        classifier.list_needs()
        self.levels.resize(first + split.greatest_need + 3)
        levels = self.levels[first:]
        levels[0].end = len(self.ranked)
        levels[1].end = len(self.ranked)
        for need in classifier.needs:
            levels[need + 2].end += 1
        for need in range(1, split.greatest_need + 2):
            levels[need + 1].end += levels[need].end
        self.ranked.resize(len(self.ranked) + len(classifier.needs))
        for index in range(len(classifier.needs)):
            level = levels[classifier.needs[index] + 1]
            self.ranked[level.end] = classifier.tokens[index]
            level.end += 1
        split.levels = first + 1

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
