"""Tries of tokens: one of the whole vocabulary, and others of the tails that outlast a leaf.

A node's children lie side by side, and so do their bytes. Entries are sorted, so the tokens under a
node are one range, its own first. A narrow mask is little but cache misses in this trie, so a node
repeats what a descent usually needs of it: its token, and the bytes of its first children.
"""

from agentgrammar.engine.jit.language import I32, U8, U32, Struct, Vec, View, trailing_zeros

NO_TOKEN = -1
SEVERAL_TOKENS = -2

_INLINE_LABELS = 8
_EACH_BYTE = 0x0101010101010101
_FEW = 32  # up to this many entries, an insertion sort beats clearing 257 counters


class Spellings(Struct):
    text: Vec[U8]
    starts: Vec[I32]  # by token, and one more

    def of(self, token: int) -> View[U8]:
        return self.text[self.starts[token] : self.starts[token + 1]]


class Entry(Struct):
    token: I32
    offset: I32 = 0  # the trie holds the token's bytes from here on
    weight: I32 = 0  # what the bytes before that have counted


class TrieNode(Struct):
    start: I32
    own_end: I32
    end: I32
    children: I32 = 0
    children_end: I32 = 0
    token: I32 = NO_TOKEN  # the one that ends here, or `SEVERAL_TOKENS`
    labels: int = 0


class Keyed(Struct):
    key: I32  # the entry's next byte plus one, or 0 where it ends
    entry: Entry


class Trie(Struct):
    nodes: Vec[TrieNode]
    labels: Vec[U8]  # by node
    entries: Vec[Entry]
    sorting: Vec[Keyed]
    places: Vec[I32]

    def child(self, node: int, byte: int) -> int:
        """0 if there is none."""
        first, end = self.nodes[node].children, self.nodes[node].children_end
        if end - first > _INLINE_LABELS:
            index = self.labels[first:end].find(byte)
        else:
            differences = self.nodes[node].labels ^ byte * _EACH_BYTE
            index = trailing_zeros((differences - _EACH_BYTE) & ~differences & _EACH_BYTE << 7) >> 3
        return first + index if 0 <= index < end - first else 0

    def add_tokens(self, node: int, tokens: Vec[U32]) -> None:
        """Append those that end at a node."""
        token = self.nodes[node].token
        if token == SEVERAL_TOKENS:
            for entry in self.ending_at(node):
                tokens.append(entry.token)
        elif token != NO_TOKEN:
            tokens.append(token)

    def has_children(self, node: int) -> bool:
        return self.nodes[node].children < self.nodes[node].children_end

    def ending_at(self, node: int) -> View[Entry]:
        return self.entries[self.nodes[node].start : self.nodes[node].own_end]

    def build(self, spellings: Spellings, start: int) -> int:
        """Make a trie of the entries from `start` on, and return its root."""
        root = self._add_node(0, start, len(self.entries))
        self._branch(spellings, root, 0)
        self.sorting.clear()
        return root

    def _add_node(self, label: int, start: int, end: int) -> int:
        self.labels.append(label)
        self.nodes.append(TrieNode(start, start, end))
        return len(self.nodes) - 1

    def _branch(self, spellings: Spellings, node: int, depth: int) -> None:
        start, end = self.nodes[node].start, self.nodes[node].end
        self._sort(spellings, self.entries[start:end], depth)
        children, previous = len(self.nodes), 0
        for index in range(start, end):
            key = _key(spellings, self.entries[index], depth)
            if key == 0:
                self.nodes[node].own_end = index + 1
                self.nodes[node].token = (
                    SEVERAL_TOKENS if index > start else self.entries[index].token
                )
            elif key != previous:
                self._add_node(key - 1, index, index + 1)
            else:
                self.nodes[len(self.nodes) - 1].end = index + 1
            previous = key
        self.nodes[node].children, self.nodes[node].children_end = children, len(self.nodes)
        for index in range(min(len(self.nodes) - children, _INLINE_LABELS)):
            self.nodes[node].labels |= self.labels[children + index] << 8 * index
        for child in range(children, len(self.nodes)):
            self._branch(spellings, child, depth + 1)

    def _sort(self, spellings: Spellings, entries: View[Entry], depth: int) -> None:
        if len(entries) < 2:
            return
        keyed = self.sorting
        keyed.clear()
        for entry in entries:
            keyed.append(Keyed(_key(spellings, entry, depth), entry))
        if len(entries) <= _FEW:
            for index in range(len(keyed)):
                each, place = Keyed(keyed[index].key, keyed[index].entry), index
                while place and keyed[place - 1].key > each.key:
                    keyed[place] = keyed[place - 1]
                    place -= 1
                keyed[place] = each
            for index in range(len(keyed)):
                entries[index] = keyed[index].entry
            return
        self.places.clear()
        self.places.resize(258)
        for each in keyed:
            self.places[each.key + 1] += 1
        for key in range(257):
            self.places[key + 1] += self.places[key]
        for each in keyed:
            entries[self.places[each.key]] = each.entry
            self.places[each.key] += 1


def _key(spellings: Spellings, entry: Entry, depth: int) -> int:
    spelling, position = spellings.of(entry.token), entry.offset + depth
    return spelling[position] + 1 if position < len(spelling) else 0
