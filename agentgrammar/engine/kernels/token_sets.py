"""Sets of tokens, each stored once: a short list of ids, or a bitmask in the hosts' layout."""

from agentgrammar.engine.jit.language import I32, U32, Struct, Vec, View, count_ones

NO_TOKENS = 0


def set_bit(words: View[U32], token: int) -> None:
    words[token >> 5] |= 1 << (token & 31)


def clear_bit(words: View[U32], token: int) -> None:
    words[token >> 5] &= ~(1 << (token & 31))


class TokenSet(Struct):
    start: int
    count: I32
    dense: bool


class TokenSets(Struct):
    sets: Vec[TokenSet]
    pool: Vec[U32]
    width: int  # the words of a bitmask

    def open(self, width: int) -> None:
        self.width = width
        self.sets.resize(1)

    def contents(self, number: int) -> View[U32]:
        """The words of a dense set, or the ids of a sparse one."""
        each = self.sets[number]
        return self.pool[each.start : each.start + (self.width if each.dense else each.count)]

    def is_few(self, count: int) -> bool:
        """Whether setting that many bits one by one costs about what merging a bitmask does."""
        return count * 8 <= self.width

    def from_list(self, tokens: View[U32]) -> int:
        if len(tokens) == 0:
            return NO_TOKENS
        start = len(self.pool)
        if self.is_few(len(tokens)):
            self.pool.extend(tokens)
            return self._add(TokenSet(start, len(tokens), False))
        self.pool.resize(start + self.width)
        words = self.pool[start:]
        for token in tokens:
            set_bit(words, token)
        return self._add(TokenSet(start, len(tokens), True))

    def from_words(self, words: View[U32]) -> int:
        """Always dense."""
        start, count = len(self.pool), 0
        self.pool.extend(words[: self.width])
        for word in self.pool[start:]:
            count += count_ones(word)
        return self._add(TokenSet(start, count, True))

    def add_to(self, number: int, out: View[U32]) -> None:
        contents = self.contents(number)
        if self.sets[number].dense:
            for index in range(len(contents)):
                out[index] |= contents[index]
        else:
            for token in contents:
                set_bit(out, token)

    def _add(self, each: TokenSet) -> int:
        self.sets.append(each)
        return len(self.sets) - 1
