"""Drives matchers as a decoder would."""

import numpy as np


def new_bitmask(vocabulary, rows=1):
    # All ones, so that a word which the engine fails to write shows.
    return np.full((rows, -(-vocabulary.size // 32)), -1, dtype=np.int32)


def tokens_in(row):
    return set(np.flatnonzero(np.unpackbits(row.view(np.uint8), bitorder="little")).tolist())


def mask_of(matcher, vocabulary):
    bitmask = new_bitmask(vocabulary)
    matcher.fill_bitmask(bitmask)
    return bitmask[0]


def write(matcher, vocabulary, text):
    """Accept the tokenizer's tokens for `text`, each after a mask. False at a forbidden one."""
    bitmask = new_bitmask(vocabulary)
    for token in vocabulary.encode(text.encode()):
        matcher.fill_bitmask(bitmask)
        allowed = bool(int(bitmask[0, token >> 5]) >> (token & 31) & 1)
        assert matcher.accept(token) == allowed
        if not allowed:
            return False
    return True


def matches(engine, grammar, text):
    matcher = engine.compile(grammar).matcher()
    return write(matcher, engine.vocabulary, text) and matcher.can_stop


class Counting:
    """How much each of the engine's counters grew within a `with` block."""

    def __init__(self, engine):
        self._engine = engine

    def __enter__(self):
        self._before = self._engine.stats()
        return self

    def __exit__(self, *error):
        for name, value in vars(self._engine.stats()).items():
            setattr(self, name, value - getattr(self._before, name))
