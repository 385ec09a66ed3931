"""What a mask should be, by the `regex` package. The vocabulary is the bytes and one stop token."""

import numpy as np
import regex
import tiktoken

STOP = 256
SIZE = 300  # padded, as a model's logits are
WORDS = 10
ALPHABET = b"abcxyz012-"
PATTERNS = ["[abc]{3,12}-[012]", "(xy|z)+-", "abc|abx|012", "[012]{2}(-[012]{2}){0,4}"]


def tokenizer():
    ranks = {bytes([byte]): byte for byte in range(256)}
    return tiktoken.Encoding(
        "bytes", pat_str=r"[\s\S]", mergeable_ranks=ranks, special_tokens={"<stop>": STOP}
    )


def expected(pattern, tokens):
    """The ids that may follow `tokens`. After a stop token or a forbidden one, only the stop."""
    if not all(0 <= token < STOP for token in tokens):
        return {STOP}
    text, pattern = bytes(tokens), pattern.encode()
    allowed = {b for b in ALPHABET if regex.fullmatch(pattern, text + bytes([b]), partial=True)}
    return allowed | {STOP} if regex.fullmatch(pattern, text) or not allowed else allowed


def finite(row):
    return set(np.flatnonzero(row.isfinite().numpy()).tolist())
