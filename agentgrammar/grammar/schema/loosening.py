"""A schema's shape without its constraints on values, so that a model can write what it means.

The shape is the types and the keys. A constraint on a value is anything else: a bound, a length, a
pattern, a closed set, a count of items, being an integer. `Forced` names those that stay.
"""

from collections.abc import Iterator
from enum import Flag, auto
from typing import Any, Final, NamedTuple

from agentgrammar.grammar.schema.cases import (
    ANY,
    ANY_NUMBER,
    CLOSED,
    NEVER,
    ArrayCase,
    Case,
    KeyRule,
    NumberCase,
    ObjectCase,
    Schema,
    StringCase,
    WordCase,
)
from agentgrammar.grammar.schema.limits import Fuel
from agentgrammar.grammar.schema.normalise import Normaliser
from agentgrammar.grammar.schema.resolve import Raw, Scope

NEAREST: Final = "x-agentgrammar-nearest"
"""A keyword for a subschema that opts in to the nearest allowed value, at every depth."""
SHOWN: Final = "x-agentgrammar-shown"
"""A keyword beside an `enum` of which a prompt lists only this many members."""

# A bound isn't dropped but moved out by this much, so that it still ends a model that rambles.
_SPARE_CHARACTERS: Final = 64
_SPARE_ITEMS: Final = 16
_DISTANT: Final = 10_000  # a bound past which the token limit does that job
_BOOLEANS: Final = frozenset({"true", "false"})


class Forced(Flag):
    """The constraints on values that a grammar enforces."""

    NONE = 0
    NEAREST = auto()
    """Those of fields that opt in. Numbers are left out, since they are clamped afterwards."""
    PARTLY_SHOWN = auto()
    CLOSED_SETS = auto()
    STRINGS_AND_COUNTS = auto()
    NUMBERS = auto()
    ALL = NEAREST | PARTLY_SHOWN | CLOSED_SETS | STRINGS_AND_COUNTS | NUMBERS


class Mark(NamedTuple):
    nearest: bool = False
    shown: int | None = None


class MarkedNormaliser(Normaliser):
    """Remembers which cases come from a subschema that has `NEAREST` or `SHOWN`."""

    def __init__(self, raw: Raw | bool, fuel: Fuel | None = None) -> None:
        # By identity, which a union keeps: an equal case elsewhere has no mark.
        self._marks: dict[int, tuple[Case, Mark]] = {}
        super().__init__(raw, fuel)

    def mark_of(self, case: Case) -> Mark:
        return self._marks.get(id(case), (case, Mark()))[1]

    def _load(self, raw: object, scope: Scope, **options: Any) -> Schema | None:
        schema = super()._load(raw, scope, **options)
        if not (schema and isinstance(raw, dict)):
            return schema
        shown = raw.get(SHOWN)
        mark = Mark(raw.get(NEAREST) is True, shown if type(shown) is int else None)
        if mark == Mark():
            return schema
        return Schema(lambda: tuple(self._marked(c, mark) for c in schema.cases), is_flat=False)

    def _marked(self, case: Case, mark: Mark) -> Case:
        inner, copy = self.mark_of(case), case._replace()
        shown = inner.shown if mark.shown is None else mark.shown
        self._marks[id(copy)] = copy, Mark(mark.nearest or inner.nearest, shown)
        return copy


def is_closed_set(case: Case) -> bool:
    return getattr(case, "values", None) is not None


class Loosener:
    """Gives schemas that allow all that the originals do. They are worked out as they are read."""

    def __init__(self, normaliser: MarkedNormaliser, forced: Forced) -> None:
        self._normaliser = normaliser
        self._forced = forced
        self._known: dict[tuple[Schema, bool], Schema] = {}

    def loosen(self, schema: Schema, nearest: bool = False) -> Schema:
        """`nearest` says that `schema` is inside one that opts in."""
        if self._forced is Forced.ALL or schema is ANY or schema is NEVER:
            return schema
        if (schema, nearest) not in self._known:
            loose = Schema(lambda: tuple(self._cases(schema, nearest)), is_flat=schema.is_flat)
            self._known[schema, nearest] = loose
        return self._known[schema, nearest]

    def _cases(self, schema: Schema, inherited: bool) -> Iterator[Case]:
        scalars: dict[Case, None] = {}
        longest: list[int | None] = []
        for case in schema.cases:
            nearest = inherited or self._normaliser.mark_of(case).nearest
            stays = bool(self._forced & self._kinds(case, nearest))
            if isinstance(case, ObjectCase):
                yield self._object(case, nearest, stays)
            elif isinstance(case, ArrayCase):
                yield self._array(case, nearest, stays)
            elif stays:
                yield case
            elif isinstance(case, StringCase):
                longest.append(max(map(len, case.values)) if case.values else case.max)
            elif isinstance(case, NumberCase):
                scalars[ANY_NUMBER] = None
            else:
                words = case.values | _BOOLEANS if case.values & _BOOLEANS else case.values
                scalars[WordCase(words)] = None
        if longest:
            bound = None if None in longest else max(length or 0 for length in longest)
            yield StringCase(max=_moved_out(bound, _SPARE_CHARACTERS))
        yield from scalars

    def _kinds(self, case: Case, nearest: bool) -> Forced:
        """Each of the flags under which the constraints of `case` stay."""
        if isinstance(case, NumberCase) and (nearest or case.values is None):
            return Forced.NUMBERS
        kinds = Forced.CLOSED_SETS if is_closed_set(case) else Forced.STRINGS_AND_COUNTS
        if self._normaliser.mark_of(case).shown is not None:
            kinds |= Forced.PARTLY_SHOWN
        return kinds | Forced.NEAREST if nearest else kinds

    def _array(self, case: ArrayCase, nearest: bool, stays: bool) -> ArrayCase:
        prefix = tuple(self.loosen(item, nearest) for item in case.prefix)
        rest = self.loosen(case.rest, nearest)
        if not stays:
            return ArrayCase(prefix, rest, max=_moved_out(case.max, _SPARE_ITEMS))
        return case._replace(prefix=prefix, rest=rest)

    def _object(self, case: ObjectCase, nearest: bool, stays: bool) -> ObjectCase:
        rules = case.rules
        if rules is not CLOSED:
            rules = tuple(
                KeyRule(
                    tuple((keys, self.loosen(value, nearest)) for keys, value in rule.patterns),
                    self.loosen(rule.otherwise, nearest),
                )
                for rule in rules
            )
        properties = {key: self.loosen(value, nearest) for key, value in case.properties.items()}
        loose = case._replace(properties=properties, rules=rules, factors=None)
        return loose if stays else loose._replace(min=0, max=_moved_out(case.max, _SPARE_ITEMS))


def _moved_out(bound: int | None, spare: int) -> int | None:
    return None if bound is None or bound > _DISTANT else bound + spare
