"""Cuts a long text into windows, which BPE tokenises to the same ids as the whole.

A tokenizer takes over 100 bytes of memory for each character, and can't be stopped half way. So
the text is cut at the end of a word or a number, where what follows changes no token before it.
Each window is read after a little of the one before, since a text's start may get a prefix space.
"""

import re
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Final

WINDOW: Final = 2**16
"""In characters. A window runs on from there to the next place where it can be cut."""

_OVERLAP: Final = 256
_ATTEMPTS: Final = 16  # a tokenizer whose tokens span words might refuse every cut
# A short word or number, and the character after it. A long run's last token depends on its length.
_WORD_END: Final = re.compile(r"(?<![^\W\d])[^\W\d]{1,64}[\W\d]|(?<!\d)\d{1,64}\D")

Tokenise = Callable[[str], list[int]]


def windows(text: str, tokenise: Tokenise) -> Iterator[tuple[str, int]]:
    """Each window, and how many of its first tokens belong to the window before."""
    start, lead = 0, ""
    while start < len(text):
        end = _cut_after(start + WINDOW, text, tokenise)
        yield lead + text[start:end], len(tokenise(lead)) if lead else 0
        start, lead = end, text[end - _OVERLAP : end]


def _cut_after(start: int, text: str, tokenise: Tokenise) -> int:
    # A window at a time, since a search holds the GIL.
    for at in range(start, len(text), WINDOW):
        for word_end in islice(_WORD_END.finditer(text, at, at + WINDOW), _ATTEMPTS):
            cut = word_end.end() - 1
            before = tokenise(text[cut - _OVERLAP : cut])
            if tokenise(text[cut - _OVERLAP : cut + _OVERLAP])[: len(before)] == before:
                return cut
    return len(text)
