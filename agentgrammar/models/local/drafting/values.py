"""Guesses at one value. Most are copied from the request or from a tool's result."""

import json
import re
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import Final, NamedTuple

from agentgrammar.models.local.drafting.guesses import Guess, scaled, weight_of
from agentgrammar.models.local.drafting.outline import Field

_MOST_MENTIONS: Final = 32
_MOST_OPTIONS: Final = 64
_MOST_COPIED: Final = 120
_NEARBY: Final = 24

_WORDS: Final = re.compile(r"[A-Z]?[^\W\dA-Z_]{3,}")
_NUMBER: Final = re.compile(r"(?<![\w.])-?\d+(?:,\d{3}\b)*(?:\.\d+)?")
_NAME: Final = re.compile(
    r"""(?<!\w)(['"`])(?P<quoted>(?:(?!\1).){1,120})\1(?![\w:])"""
    r"|(?<=[\w,:] )[A-Z][\w-]+(?: [A-Z][\w-]*)*"
    r"|\b\w+(?:[-_@/.:]+\w+)+"
)
_WORD_END: Final = re.compile(r"(?<=\w)(?!\w)")
_ENDINGS: Final = (
    (re.compile(r"""['"`](?!\w)"""), 0.95),
    (re.compile(r"[.?!;)]?(?:\n|$)|[.?!;)] "), 0.85),
    (re.compile(r", "), 0.6),
    (re.compile(r" [a-z]"), 0.6),
    (re.compile(""), 0.1),
)
"""The chance that a copied value ends, by what follows it where it is copied from."""


class _Mention(NamedTuple):
    text: str
    nearby: frozenset[str]


def stems(text: str) -> frozenset[str]:
    """The starts of its words, so that `get_prices` and "Price of" have one in common."""
    return frozenset(word[:5].lower() for word in _WORDS.findall(text))


class Values:
    """`source` is the text that they may be copied from, the newest first."""

    def __init__(self, source: str) -> None:
        self._source, self._folded = source, source.lower()
        self._found: dict[str, bool] = {}

    @cached_property
    def stems(self) -> frozenset[str]:
        return stems(self._source)

    def chance_of_use(self, field: Field, used: Collection[str]) -> float:
        """That an optional field is given a value."""
        is_named = bool(stems(field.key) & self.stems) or any(map(self._has, _spelled(field)))
        mentions = self._mentions(field)
        has_spare = not mentions or any(one.text not in used for one in mentions)
        return (0.75 if is_named else 0.4) * (1 if has_spare else 0.6)

    def has_spare(self, used: Collection[str]) -> bool:
        """Whether something is mentioned that no value holds yet, as for another call."""
        held = " ".join(used)
        return any(one.text not in held for one in (*self._numbers, *self._names))

    def chance_of_more(self, item: str) -> float:
        """That a list goes on after this item."""
        if not item or item not in self._source:
            return 0.5
        return 0.85 if re.search(rf"{re.escape(item)}\W?(, | and )", self._source) else 0.15

    def guesses(
        self, field: Field, begun: str, earlier: Sequence[str], used: Collection[str]
    ) -> list[Guess]:
        """Whole values that start with `begun`, weighing 1 at most.

        `earlier` are this field's values in other calls, and `used` all those of this turn.
        """
        if options := _spelled(field):
            known = [Guess(one, 4 if self._has(one) and one not in used else 1) for one in options]
            known += (Guess(one, 1) for one in earlier[-1:])
            return scaled([one for one in known if one.text.startswith(begun)], 1)
        known = list(self._mentioned(field, used))
        known += (Guess(one, 0.6) for one in earlier[-1:])
        if (default := field.schema.get("default")) is not None:
            known.append(Guess(default if isinstance(default, str) else json.dumps(default), 0.3))
        known = [one for one in known if one.text.startswith(begun)]
        if not begun:
            return scaled(known, min(weight_of(known), 1) * (0.5 if field.is_text else 0.8))
        copies = list(self._copies(begun)) if field.is_text else []
        guesses = [*scaled(known, 1), *scaled(copies, 1)]
        return scaled(guesses, 0.85) or [Guess(begun, 0.35 if begun[-1].isalnum() else 0.05)]

    def _has(self, text: str) -> bool:
        if text not in self._found:
            self._found[text] = text.lower().replace("_", " ") in self._folded
        return self._found[text]

    def _mentioned(self, field: Field, used: Collection[str]) -> Iterator[Guess]:
        """Values tend to come in the order that they were mentioned in, and next to their key."""
        weight, key = 1.0, stems(field.key)
        for text, nearby in self._mentions(field):
            yield Guess(text, (0.1 if text in used else weight) * (3 if key & nearby else 1))
            weight *= 1 if text in used else 0.35

    def _mentions(self, field: Field) -> list[_Mention]:
        if field.is_text:
            return self._names
        return self._numbers if field.has_type("integer") or field.has_type("number") else []

    @cached_property
    def _numbers(self) -> list[_Mention]:
        found = islice(_NUMBER.finditer(self._source), _MOST_MENTIONS)
        return [_Mention(one[0].replace(",", ""), self._around(one)) for one in found]

    @cached_property
    def _names(self) -> list[_Mention]:
        found = islice(_NAME.finditer(self._source), _MOST_MENTIONS)
        return [_Mention(one["quoted"] or one[0], self._around(one)) for one in found]

    def _around(self, found: re.Match[str]) -> frozenset[str]:
        return stems(self._source[max(found.start() - _NEARBY, 0) : found.end() + _NEARBY // 2])

    def _copies(self, begun: str) -> Iterator[Guess]:
        """`begun`, continued as it is in the source up to each place where it might end."""
        if found := re.search(rf"(?<!\w){re.escape(begun)}", self._source, re.IGNORECASE):
            left = 1.0
            for end in _WORD_END.finditer(self._source, found.end(), found.end() + _MOST_COPIED):
                chance = next(p for sign, p in _ENDINGS if sign.match(self._source, end.end()))
                yield Guess(begun + self._source[found.end() : end.end()], left * chance)
                if (left := left * (1 - chance)) < 0.05:
                    return


def _spelled(field: Field) -> list[str]:
    """All its values, if it has few."""
    options = field.options[:_MOST_OPTIONS] or [True, False] * field.has_type("boolean")
    return [one if isinstance(one, str) else json.dumps(one) for one in options]
