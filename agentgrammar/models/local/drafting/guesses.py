"""Weighted guesses at the text to come, and the likeliest way through them."""

from collections.abc import Iterable, Sequence
from typing import Final, NamedTuple

from agentgrammar.models.local.context import shared_length

_LEAST_DOUBT: Final = 0.05


class Guess(NamedTuple):
    text: str
    """An empty one stands for whatever no other guess foresees."""
    weight: float


def weight_of(guesses: Iterable[Guess]) -> float:
    return sum(guess.weight for guess in guesses)


def scaled(guesses: Sequence[Guess], weight: float) -> list[Guess]:
    """The same guesses, weighing `weight` together."""
    total = weight_of(guesses)
    return [Guess(text, own * weight / total) for text, own in guesses if own]


def with_doubt(guesses: Sequence[Guess]) -> list[Guess]:
    """With what they lack of a weight of 1, or a little more, left to the unforeseen."""
    return [*guesses, Guess("", max(1 - weight_of(guesses), _LEAST_DOUBT))]


def going_on(begun: str, guesses: Sequence[Guess]) -> list[Guess]:
    """The rest of those that start with `begun`, if any do."""
    rests = [Guess(text[len(begun) :], own) for text, own in guesses if text.startswith(begun)]
    return with_doubt(scaled(rests, 1)) if rests else []


def likeliest(guesses: Sequence[Guess]) -> tuple[str, list[float]]:
    """A text, and for each of its characters the chance that it is right up to there."""
    total, text, chances = weight_of(guesses), "", list[float]()
    guesses = [guess for guess in guesses if guess.weight]
    while True:
        branches: dict[str, list[Guess]] = {}
        for guess in guesses:
            if len(guess.text) > len(text):
                branches.setdefault(guess.text[len(text)], []).append(guess)
        if not branches:
            return text, chances
        guesses = max(branches.values(), key=weight_of)
        first, last = min(guesses).text, max(guesses).text
        text = first[: shared_length(first, last)]
        chances += [weight_of(guesses) / total] * (len(text) - len(chances))
