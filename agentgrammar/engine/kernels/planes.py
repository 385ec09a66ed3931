"""The vocabulary as bit planes, which is what a circuit reads.

A block is 256 tokens. For each byte position it has nine planes of 256 bits: one for each bit of
the byte, and one for "the token has a byte here". The first blocks are in id order, so a circuit
writes its results where a bitmask has them. They leave out the few long tokens, which would make
every block deep. Those fill further blocks, shortest first, and their bits are moved afterwards.
"""

from agentgrammar.engine.jit.language import I32, U32, Struct, Vec, View, trailing_zeros
from agentgrammar.engine.kernels.token_sets import set_bit
from agentgrammar.engine.kernels.trie import Spellings

BLOCK_TOKENS = 256
PLANE_WORDS = 8
PLANES_PER_POSITION = 9
LONGEST_SHORT_TOKEN = 12  # 96% of Llama 3's tokens are no longer


class Planes(Struct):
    words: Vec[U32]
    depths: Vec[I32]  # by block, how many positions it has
    long_tokens: Vec[I32]
    short_words: int  # where the bits of the long tokens start in a result

    def build(self, spellings: Spellings, size: int, longest: int) -> None:
        for token in range(size):
            if token & (BLOCK_TOKENS - 1) == 0:
                self.depths.append(0)
            length = len(spellings.of(token))
            if length <= LONGEST_SHORT_TOKEN:
                self._add(spellings, token, token)
        self.short_words = len(self.depths) * PLANE_WORDS
        self._list_long_tokens(spellings, size, longest)
        for slot in range(len(self.long_tokens)):
            if slot & (BLOCK_TOKENS - 1) == 0:
                self.depths.append(0)
            self._add(spellings, self.long_tokens[slot], slot)

    def result_words(self) -> int:
        return len(self.depths) * PLANE_WORDS

    def put_in_id_order(self, result: View[U32]) -> None:
        for index in range(len(result) - self.short_words):
            word = result[self.short_words + index]
            while word:
                set_bit(result, self.long_tokens[index * 32 + trailing_zeros(word)])
                word &= word - 1

    def _add(self, spellings: Spellings, token: int, slot: int) -> None:
        """Put a token in the last block, deepening the block if need be."""
        spelling, block = spellings.of(token), len(self.depths) - 1
        stride = PLANES_PER_POSITION * PLANE_WORDS
        start = len(self.words) - self.depths[block] * stride
        if len(spelling) > self.depths[block]:
            self.words.resize(start + len(spelling) * stride)
            self.depths[block] = len(spelling)
        word, shift = start + (slot >> 5 & (PLANE_WORDS - 1)), slot & 31
        for byte in spelling:
            for plane in range(PLANES_PER_POSITION):
                self.words[word] |= ((byte | 256) >> plane & 1) << shift
                word += PLANE_WORDS

    def _list_long_tokens(self, spellings: Spellings, size: int, longest: int) -> None:
        shortest = LONGEST_SHORT_TOKEN + 1
        while shortest <= longest:
            beyond = shortest + (shortest >> 2)
            for token in range(size):
                if shortest <= len(spellings.of(token)) < beyond:
                    self.long_tokens.append(token)
            shortest = beyond
