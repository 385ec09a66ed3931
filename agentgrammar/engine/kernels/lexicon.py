"""The vocabulary in the forms that masks need. It is built once and outlives every eviction."""

from agentgrammar.engine.jit.language import I32, U8, U32, Struct, Vec, View
from agentgrammar.engine.kernels.planes import Planes
from agentgrammar.engine.kernels.token_sets import set_bit
from agentgrammar.engine.kernels.trie import Entry, Spellings, Trie

TRIE_ROOT = 0


class Lexicon(Struct):
    size: int
    width: int  # the words of a bitmask
    longest: int
    spellings: Spellings
    trie: Trie
    planes: Planes  # empty until the first circuit needs them
    containing: Vec[U32]  # for each byte, a bitmask of the tokens that hold it past their first
    in_use: Vec[U32]  # a bitmask of the ordinary and the control tokens
    stop_tokens: Vec[U32]

    def build(
        self, text: View[U8], lengths: View[I32], controls: View[I32], stops: View[U32]
    ) -> None:
        self.size, self.width = len(lengths), (len(lengths) + 31) >> 5
        self.stop_tokens.extend(stops)
        self.spellings.text.extend(text)
        self.spellings.starts.append(0)
        self.containing.resize(256 * self.width)
        self.in_use.resize(self.width)
        for token in range(self.size):
            self.spellings.starts.append(self.spellings.starts[token] + lengths[token])
            self.longest = max(self.longest, lengths[token])
            if lengths[token]:
                self.trie.entries.append(Entry(token))
                set_bit(self.in_use, token)
                for byte in self.spellings.of(token)[1:]:
                    set_bit(self.holding(byte), token)
        for token in controls:
            set_bit(self.in_use, token)
        self.trie.build(self.spellings, 0)

    def holding(self, byte: int) -> View[U32]:
        return self.containing[byte * self.width : (byte + 1) * self.width]

    def is_in_use(self, token: int) -> bool:
        return 0 <= token < self.size and self.in_use[token >> 5] >> (token & 31) & 1 != 0

    def is_stop(self, token: int) -> bool:
        for stop in self.stop_tokens:
            if stop == token:
                return True
        return False
