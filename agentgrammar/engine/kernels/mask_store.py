"""Masks, each stored once, as the union of some shared token sets and a list of further tokens.

Nearly every JSON string, whatever its schema, has one of a handful of masks. Stored once, these
stay in the CPU's cache. One that is used often is merged into a single bitmask, and just copied.
"""

from agentgrammar.engine.jit.language import I32, U32, Ref, Struct, Vec, View
from agentgrammar.engine.kernels.table import MISSING, Table, mix
from agentgrammar.engine.kernels.token_sets import NO_TOKENS, TokenSets, set_bit

_CHEAP = 32  # so few bits can be set each time, and aren't worth looking up or merging
_USES_BEFORE_MERGING = 8


class Mask(Struct):
    start: int  # in `members`: its sets, and then its tokens
    set_count: I32
    token_count: I32
    base: I32 = NO_TOKENS  # a dense set to copy first
    uses: I32 = 0
    merged: bool = False  # `base` is the whole mask


class MaskStore(Struct):
    sets: Ref[TokenSets]
    masks: Vec[Mask]
    members: Vec[U32]
    index: Table

    def open(self, sets: TokenSets) -> None:
        self.sets = sets
        self.masks.resize(1)

    def add(self, sets: View[U32], tokens: View[U32]) -> int:
        mask = Mask(len(self.members), len(sets), len(tokens))
        self.members.extend(sets)
        if len(tokens) > self.sets.width:
            self.members.append(self.sets.from_list(tokens))
            mask.set_count, mask.token_count = len(sets) + 1, 0
        else:
            self.members.extend(tokens)
        if self._cost(mask) > _CHEAP:
            key = mask.set_count
            for member in self._members(mask):
                key = (key + member) * 0x100000001B3
            key = mix(key, 0) | 1
            known = self.index.get(key)
            if known == MISSING:
                self.index.add(key, len(self.masks))
            elif self._are_equal(self.masks[known], mask):
                self.members.resize(mask.start)
                return known
        for number in self._members(mask)[: mask.set_count]:
            if self.sets.sets[number].dense:
                mask.base = number
        self.masks.append(mask)
        return len(self.masks) - 1

    def write(self, number: int, out: View[U32]) -> None:
        mask, sets = self.masks[number], self.sets
        if mask.base == NO_TOKENS:
            out.zero()
        else:
            # Vectorised, this beats `memcpy`, which can take twice as long on unaligned rows.
            words = sets.contents(mask.base)
            for index in range(len(words)):
                out[index] = words[index]
        if mask.merged:
            return
        members = self._members(mask)
        for each in members[: mask.set_count]:
            if each != mask.base:
                sets.add_to(each, out)
        for token in members[mask.set_count :]:
            set_bit(out, token)
        if mask.uses < _USES_BEFORE_MERGING:
            mask.uses += 1
        elif self._cost(mask) - sets.sets[mask.base].count > _CHEAP:
            mask.base, mask.merged = sets.from_words(out), True

    def _members(self, mask: Mask) -> View[U32]:
        return self.members[mask.start : mask.start + mask.set_count + mask.token_count]

    def _cost(self, mask: Mask) -> int:
        cost = mask.token_count
        for number in self._members(mask)[: mask.set_count]:
            cost += self.sets.sets[number].count
        return cost

    def _are_equal(self, mask: Mask, other: Mask) -> bool:
        if mask.set_count != other.set_count or mask.token_count != other.token_count:
            return False
        members, others = self._members(mask), self._members(other)
        for index in range(len(members)):
            if members[index] != others[index]:
                return False
        return True
