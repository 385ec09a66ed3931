"""Guesses that text which has begun to repeat an earlier passage will go on repeating it."""

import re
from typing import Final

from agentgrammar.models.local.drafting.guesses import Guess

_CHANCES: Final = {6: 0.2, 12: 0.45, 24: 0.75, 48: 0.92}
"""That the next word is copied too, by the number of characters that have been."""
_WORD: Final = re.compile(r"\s*(?:\w{1,24}|\W{1,4})")


def copied(written: str, source: str) -> list[Guess]:
    """The next word, from the turn's own text or from `source`."""
    guesses = []
    for length, chance in _CHANCES.items():
        if len(written) < length:
            break
        ending = written[-length:]
        text, at = written, written.rfind(ending, 0, -1)
        if at < 0:
            text, at = source, source.find(ending)
        if at < 0 or not (word := _WORD.match(text, at + length)):
            break
        guesses = [Guess(word[0], chance), Guess("", 1 - chance)]
    return guesses
