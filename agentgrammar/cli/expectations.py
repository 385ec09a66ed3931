"""Where a text first leaves a grammar, and what the grammar would have taken there, in words.

A `SpanReader` finds the place. A matcher with one token for each byte then tells what may follow,
and is walked on for as long as there is no choice, so that a key or a keyword is named whole.
"""

from dataclasses import dataclass
from itertools import groupby
from typing import Final

from agentgrammar.engine import Engine, Matcher, Vocabulary
from agentgrammar.engine.spans import SpanReader, UnexpectedText
from agentgrammar.grammar import Grammar
from agentgrammar.grammar.nodes import NAMES_TOKENS

MAX_LISTED: Final = 12
MAX_CONTINUATION: Final = 40  # characters
_SHORTEST_RANGE: Final = 5
_WHITESPACE: Final = frozenset(" \t\n\r")
_PRINTABLE: Final = frozenset(map(chr, range(0x20, 0x7F)))


@dataclass(frozen=True, slots=True)
class Departure:
    """A text, split where it leaves the grammar. `rest` is empty if it only ends too soon."""

    accepted: str
    rest: str

    @property
    def position(self) -> tuple[int, int]:
        """The line and the column, counted from 1."""
        return self.accepted.count("\n") + 1, len(self.accepted) - self.accepted.rfind("\n")


def departure(grammar: Grammar, text: str) -> Departure | None:
    """`None` if `text` matches."""
    reader, data = SpanReader(grammar), text.encode(errors="surrogatepass")
    try:
        reader.feed(data)
    except UnexpectedText as error:
        length = len(data[: error.offset].decode(errors="ignore"))
        return Departure(text[:length], text[length:])
    return None if reader.can_stop else Departure(text, "")


def expected_after(grammar: Grammar, accepted: str) -> list[str]:
    """What may follow `accepted`. Nothing is known of a grammar that names a model's tokens."""
    if grammar.traits & NAMES_TOKENS:
        return []
    matcher = Engine(Vocabulary.of_bytes(), jit="off").compile(grammar).matcher()
    matcher.accept_text(accepted)
    characters = _next_characters(matcher, 128 + MAX_LISTED + 1)
    plain = {character for character in characters if character.isascii()}
    others = [character for character in characters if not character.isascii()]
    if len(others) > MAX_LISTED and len(missing := _PRINTABLE - plain) <= MAX_LISTED:
        barred = [*map(quoted, sorted(missing))] + ["control characters"] * ("\x01" not in plain)
        options = ["more text" + (f" (without {', '.join(barred)})" if barred else "")]
    else:
        spaced = plain >= _WHITESPACE
        options = _listed(matcher, sorted(plain - _WHITESPACE if spaced else plain))
        if len(others) > MAX_LISTED:
            options.append(f"characters beyond ASCII, such as {quoted(others[0])}")
        else:
            options += _listed(matcher, others)
        if len(options) > MAX_LISTED + 1:
            options[MAX_LISTED:] = [f"{len(options) - MAX_LISTED} more"]
        options += ["whitespace"] * spaced
    return options + ["the end"] * matcher.can_stop


def quoted(text: str) -> str:
    return "`" + text.replace("\n", r"\n").replace("\t", r"\t") + "`"


def _listed(matcher: Matcher, characters: list[str]) -> list[str]:
    """A run of characters as a range, and any other with all that must follow it."""
    options = []
    for _, pairs in groupby(enumerate(characters), lambda pair: ord(pair[1]) - pair[0]):
        run = [character for _, character in pairs]
        if len(run) >= _SHORTEST_RANGE:
            options.append(f"{quoted(run[0])} to {quoted(run[-1])}")
        else:
            options += [quoted(_continued(matcher, character)) for character in run]
    return options


def _continued(matcher: Matcher, text: str) -> str:
    steps = int(matcher.accept_text(text))
    while len(text) < MAX_CONTINUATION and not matcher.can_stop:
        following = _next_characters(matcher, 2)
        if len(following) != 1:
            break
        steps += matcher.accept_text(following[0])
        text += following[0]
    matcher.rollback(steps)
    return text


def _next_characters(matcher: Matcher, limit: int, begun: bytes = b"") -> list[str]:
    """The first `limit` characters that may come next, or that may complete `begun`."""
    characters: list[str] = []
    mask = matcher.bitmask().ravel().tolist()
    for byte in (byte for byte in range(256) if mask[byte // 32] >> byte % 32 & 1):
        if len(characters) >= limit:
            break
        data = begun + bytes([byte])
        if character := data.decode(errors="ignore"):
            characters.append(character)
        else:
            matcher.accept(byte)
            characters += _next_characters(matcher, limit - len(characters), data)
            matcher.rollback()
    return characters
