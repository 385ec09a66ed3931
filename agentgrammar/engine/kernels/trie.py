"""Tries of tokens: one of the whole vocabulary, and others of the tails that outlast a leaf.

A node's children lie side by side, and so do their bytes, so finding a child is one `memchr`.
Entries are in sorted order, so the tokens under a node are one range, its own first.
"""

from agentgrammar.engine.jit.language import I32, U8, Struct, Vec, View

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
    children: I32
    children_end: I32
    start: I32
    own_end: I32
    end: I32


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
        first = self.nodes[node].children
        index = self.labels[first : self.nodes[node].children_end].find(byte)
        return first + index if index >= 0 else 0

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
        self.nodes.append(TrieNode(0, 0, start, start, end))
        return len(self.nodes) - 1

    def _branch(self, spellings: Spellings, node: int, depth: int) -> None:
        start, end = self.nodes[node].start, self.nodes[node].end
        self._sort(spellings, self.entries[start:end], depth)
        children, previous = len(self.nodes), 0
        for index in range(start, end):
            key = _key(spellings, self.entries[index], depth)
            if key == 0:
                self.nodes[node].own_end = index + 1
            elif key != previous:
                self._add_node(key - 1, index, index + 1)
            else:
                self.nodes[len(self.nodes) - 1].end = index + 1
            previous = key
        self.nodes[node].children, self.nodes[node].children_end = children, len(self.nodes)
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
