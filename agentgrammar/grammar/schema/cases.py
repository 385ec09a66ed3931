"""The normal form: a schema is a union of *cases*, each a conjunction over one JSON type.

The form is exact. What no grammar can express is carried along as a `Gap`, and only the builder
refuses or relaxes it. Relaxing any sooner would turn into tightening under a `not`, and would
refuse keywords that sit in a branch which nothing reaches.

The schemas inside a case are normalised when their `cases` are first read, so recursion is finite.
"""

from collections.abc import Callable
from enum import IntEnum
from fractions import Fraction
from typing import Final, NamedTuple

from agentgrammar.grammar.automaton import Automaton
from agentgrammar.grammar.schema.resolve import Place

Number = int | Fraction


class Schema:
    """A set of JSON values. Compared by identity."""

    __slots__ = ("_cases", "_normalise", "is_flat")

    def __init__(
        self, source: "tuple[Case, ...] | Callable[[], tuple[Case, ...]]", *, is_flat: bool = True
    ) -> None:
        self._cases = source if isinstance(source, tuple) else ()
        self._normalise = None if isinstance(source, tuple) else source
        self.is_flat: Final = is_flat
        """Whether `cases` can be read without normalising a schema that may be under way."""

    @property
    def cases(self) -> "tuple[Case, ...]":
        if (normalise := self._normalise) is not None:
            self._cases = normalise()
            self._normalise = None
        return self._cases


ANY: Final = Schema(lambda: EVERYTHING)
NEVER: Final = Schema(())


class Gap(NamedTuple):
    """A condition that a grammar can't test. Its negation is a gap as well."""

    place: Place
    reason: str
    is_limit: bool = False


class Pattern(NamedTuple):
    """A `pattern`, or the name of a `format`. It isn't compiled until a grammar needs it."""

    source: str
    place: Place

    @property
    def is_format(self) -> bool:
        return self.place.keyword == "format"


class WordCase(NamedTuple):
    """Some of `null`, `true` and `false`."""

    values: frozenset[str]
    gaps: tuple[Gap, ...] = ()


class Bound(NamedTuple):
    value: Number
    exclusive: bool = False


class MultipleOf(NamedTuple):
    """A `multipleOf`. Being an integer is a step of 1, with no place."""

    size: Number
    place: Place | None = None


class NumberCase(NamedTuple):
    low: Bound | None = None
    high: Bound | None = None
    step: MultipleOf | None = None
    off_steps: tuple[MultipleOf, ...] = ()
    """The number is a multiple of none of these."""
    is_integer: bool = False
    """Declared as an integer, so written without a fraction."""
    values: frozenset[Number] | None = None
    gaps: tuple[Gap, ...] = ()


class StringCase(NamedTuple):
    min: int = 0
    max: int | None = None
    matched: tuple[Pattern, ...] = ()
    unmatched: tuple[Pattern, ...] = ()
    values: frozenset[str] | None = None
    banned: frozenset[str] = frozenset()
    gaps: tuple[Gap, ...] = ()


class Contains(NamedTuple):
    """Of the items from index `start` on, `min` to `max` fit `schema`."""

    schema: Schema
    min: int
    max: int | None
    start: int = 0


class Extent(IntEnum):
    """What a schema says of an object's keys or an array's positions. The most said prevails."""

    UNSAID = 0
    LISTED = 1
    """It lists some, and says nothing of the others."""
    COMPLETE = 2


class ArrayCase(NamedTuple):
    prefix: tuple[Schema, ...] = ()
    rest: Schema = ANY
    min: int = 0
    max: int | None = None
    contains: tuple[Contains, ...] = ()
    unique: Place | None = None
    gaps: tuple[Gap, ...] = ()
    extent: Extent = Extent.UNSAID

    def item(self, position: int) -> Schema:
        return self.prefix[position] if position < len(self.prefix) else self.rest


class KeyRule(NamedTuple):
    """The value of a key fits the schema of each pattern that it matches, or else `otherwise`."""

    patterns: tuple[tuple[Automaton, Schema], ...]
    otherwise: Schema


class ObjectCase(NamedTuple):
    properties: dict[str, Schema]
    """The declared keys in order, each with all that its value must fit."""
    required: tuple[str, ...] = ()
    rules: tuple[KeyRule, ...] = ()
    """For the keys that aren't in `properties`."""
    names: Schema = ANY
    min: int = 0
    max: int | None = None
    count_place: Place | None = None
    excluded: tuple["ObjectCase", ...] = ()
    """The object fits none of these, which have no counts, exclusions or gaps of their own.

    They stay symbolic because an object can fail in as many ways as it has keys, and listing the
    ways would multiply for each branch of a `oneOf`.
    """
    gaps: tuple[Gap, ...] = ()
    extent: Extent = Extent.UNSAID
    factors: frozenset[int] | None = None
    """For an intersection, the algebra's numbers for the shapes that went into it."""


Case = WordCase | NumberCase | StringCase | ArrayCase | ObjectCase

ANY_WORD: Final = WordCase(frozenset({"null", "true", "false"}))
ANY_NUMBER: Final = NumberCase()
ANY_INTEGER: Final = NumberCase(step=MultipleOf(1), is_integer=True)
ANY_STRING: Final = StringCase()
ANY_ARRAY: Final = ArrayCase()
ANY_OBJECT: Final = ObjectCase({})
EVERYTHING: Final[tuple[Case, ...]] = (ANY_WORD, ANY_NUMBER, ANY_STRING, ANY_ARRAY, ANY_OBJECT)

CLOSED: Final = (KeyRule((), NEVER),)
"""The rules of an object with no undeclared keys."""

TYPES: Final[dict[str, Schema]] = {
    "null": Schema((WordCase(frozenset({"null"})),)),
    "boolean": Schema((WordCase(frozenset({"true", "false"})),)),
    "integer": Schema((ANY_INTEGER,)),
    "number": Schema((ANY_NUMBER,)),
    "string": Schema((ANY_STRING,)),
    "array": Schema((ANY_ARRAY,)),
    "object": Schema((ANY_OBJECT,)),
}


def tighter(first: int | None, second: int | None) -> int | None:
    """The lower of two upper bounds, where `None` is no bound."""
    return first if second is None else second if first is None else min(first, second)
