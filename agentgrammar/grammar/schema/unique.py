"""Build: `uniqueItems`, where the items come from a finite set.

A state is the set of values used so far. There are 2**n of those, so each is a `Rule` that costs
nothing until a parser reaches it.
"""

from collections.abc import Hashable, Iterator
from functools import partial
from itertools import product
from math import prod
from typing import TYPE_CHECKING, Final, NamedTuple

from agentgrammar.grammar.nodes import NOTHING, Arc, Grammar, Network, Relaxed, Rule, Unenforced
from agentgrammar.grammar.schema.cases import (
    ANY,
    CLOSED,
    NEVER,
    ArrayCase,
    Case,
    Contains,
    Gap,
    NumberCase,
    ObjectCase,
    Schema,
    StringCase,
    WordCase,
    tighter,
)
from agentgrammar.grammar.schema.layout import Layout, either
from agentgrammar.grammar.schema.limits import MAX_UNIQUE_ITEMS
from agentgrammar.grammar.schema.numbers import listed_numbers

if TYPE_CHECKING:
    from agentgrammar.grammar.schema.build import Builder

_Values = dict[Hashable, Schema]
"""For each value, a key that equal values share, and the schema of that value alone."""

_DEEPEST_ITEM: Final = 4  # a recursive item has endless values, and the search must stop


class _Quota(NamedTuple):
    """A `contains`: of the values whose bits are in `members`, `min` to `max` must be used."""

    members: int
    min: int
    max: int | None


def unique_array(case: ArrayCase, builder: "Builder") -> Grammar | None:
    """`None` if the array is to be built as though its items might repeat."""
    assert case.unique is not None
    if case.max is not None and case.max < 2:
        return None
    schemas = (*case.prefix, NEVER if case.max == len(case.prefix) else case.rest)
    listings = [_values(schema, builder, _DEEPEST_ITEM) for schema in schemas]
    finite = [listing for listing in listings if listing is not None]
    if len(finite) < len(listings):
        reason = f"the items have more possible values than MAX_UNIQUE_ITEMS ({MAX_UNIQUE_ITEMS})"
        builder.relax(Gap(case.unique, reason))
        return None
    quotas = _quotas(case, finite[0], builder) if case.contains else ()
    if quotas is None:
        reason = "it can't be enforced beside contains, with prefixItems or where two overlap"
        builder.relax(Gap(case.unique, reason))
        return None
    bits: dict[Hashable, int] = {}
    options = [
        {bits.setdefault(key, len(bits)): builder.constant(only) for key, only in listing.items()}
        for listing in finite
    ]
    builder.fuel.spend(min(case.min, len(bits)) * len(bits) * len(case.prefix) ** 2)
    return _UniqueItems(options, case.min, case.max, quotas, builder.layout).grammar()


def _quotas(case: ArrayCase, values: _Values, builder: "Builder") -> tuple[_Quota, ...] | None:
    """`None` unless each value counts for at most one `contains`, wherever it stands."""
    if case.prefix or any(each.start for each in case.contains):
        return None
    quotas, taken = [], 0
    for each in case.contains:
        members = _fitting(each, values, builder)
        if members is None or members & taken:
            return None
        quotas.append(_Quota(members, each.min, each.max))
        taken |= members
    return tuple(quotas)


def _fitting(contains: Contains, values: _Values, builder: "Builder") -> int | None:
    """A bit for each value that fits, or `None` if one may both fit and fail.

    Narrows `values` to the spellings that fit: `1.0` isn't an integer to every reader.
    """
    algebra = builder.algebra
    sides = contains.schema, algebra.negate(contains.schema)
    members = 0
    for bit, (key, only) in enumerate(values.items()):
        fitting, failing = (algebra.all_of(only, side) for side in sides)
        if builder.constant(fitting) is not NOTHING:
            if builder.constant(failing) is not NOTHING:
                return None
            values[key] = fitting
            members |= 1 << bit
    return members


class _UniqueItems:
    """`options[i]` maps a value's bit to its grammar at position `i`. The last serves the rest."""

    def __init__(
        self,
        options: list[dict[int, Grammar]],
        low: int,
        high: int | None,
        quotas: tuple[_Quota, ...],
        layout: Layout,
    ) -> None:
        self._options = options
        self._low, self._high = low, high
        self._quotas = quotas
        self._layout = layout
        # Never parsed: its digest stands for all of the above in the identity of each rule.
        listing = [
            (0, (f"{position} {bit}", item), 1)
            for position, items in enumerate(options)
            for bit, item in items.items()
        ]
        header = (f"{len(options)} {low} {high} {quotas}", *layout.comma, *layout.pad)
        self._identity = Network([(0, header, 1), *listing])

    def grammar(self) -> Grammar:
        arcs: list[Arc] = [(2, ("]",), 1)] if self._can_close(0) else []
        if self._can_grow(0):
            arcs.append((2, (self._items_after(0),), 1))
        return Network([(0, ("[", *self._layout.pad), 2), *arcs]) if arcs else NOTHING

    def _items_after(self, used: int) -> Grammar:
        expand, outline = partial(self._expand, used), None if used else self._outline
        return Rule(f"unique {used:x}", (self._identity,), expand, nullable=False, outline=outline)

    def _outline(self) -> Grammar:
        layout = self._layout
        item = (either(item for items in self._options for item in items.values()), *layout.pad)
        more = layout.repeated(item, max(self._low - 1, 0), self._high and self._high - 1)
        keywords = "uniqueItems and contains" if self._quotas else "uniqueItems"
        gap = Unenforced(keywords, "there are too many sets of items to list")
        return Relaxed(Network([(0, (*item, *more, "]"), 1)]), [gap])

    def _expand(self, used: int) -> Grammar:
        """One more item. What follows each is a rule of its own, since only one will be reached."""
        arcs: list[Arc] = []
        for bit, item in self._at(used.bit_count()).items():
            grown = used | 1 << bit
            if grown != used and (self._can_close(grown) or self._can_grow(grown)):
                rest = partial(self._after_item, grown)
                rule = Rule(f"unique rest {grown:x}", (self._identity,), rest, nullable=False)
                arcs.append((0, (item, rule), 1))
        return Network(arcs)

    def _after_item(self, used: int) -> Grammar:
        arcs: list[Arc] = [(0, self._layout.pad, 2)]
        if self._can_close(used):
            arcs.append((2, ("]",), 1))
        if self._can_grow(used):
            arcs.append((2, (*self._layout.comma, self._items_after(used)), 1))
        return Network(arcs)

    def _at(self, position: int) -> dict[int, Grammar]:
        return self._options[min(position, len(self._options) - 1)]

    def _can_close(self, used: int) -> bool:
        return used.bit_count() >= self._low and all(
            low <= (count := (used & members).bit_count()) == tighter(high, count)
            for members, low, high in self._quotas
        )

    def _can_grow(self, used: int) -> bool:
        """Whether unused values can fill one more position, and all those that `low` asks for."""
        length = used.bit_count()
        if length == self._high:
            return False
        goal = max(length + 1, self._low)
        if len(self._options) == 1:
            return self._can_reach(goal, used)
        holders: dict[int, int] = {}

        def place(position: int, tried: set[int]) -> bool:
            """Finds `position` a value, moving others along if need be: bipartite matching."""
            free = [bit for bit in self._at(position) if not used >> bit & 1]
            for bit in sorted(free, key=holders.__contains__):
                if bit not in tried:
                    tried.add(bit)
                    if bit not in holders or place(holders[bit], tried):
                        holders[bit] = position
                        return True
            return False

        return all(place(position, set()) for position in range(length, goal))

    def _can_reach(self, goal: int, used: int) -> bool:
        """Whether `goal` or more of the values, `used` among them, can meet every quota."""
        shortest, longest = used.bit_count(), len(self._options[0])
        for members, low, high in self._quotas:
            count, size = (used & members).bit_count(), members.bit_count()
            most = size if high is None else min(size, high)
            if max(count, low) > most:
                return False
            shortest += max(low - count, 0)
            longest -= size - most
        return max(goal, shortest) <= (longest if self._high is None else min(longest, self._high))


def _values(schema: Schema, builder: "Builder", depth: int) -> _Values | None:
    """`None` if there are too many, or no end to them."""
    values: _Values = {}
    for case in schema.cases:
        constants = _constants(case, builder, depth) if depth and not case.gaps else None
        if constants is None:
            return None
        for key, only in constants:
            builder.fuel.spend(8)
            values[key] = Schema((only,))
            if len(values) > MAX_UNIQUE_ITEMS:
                return None
    return values


def _constants(
    case: Case, builder: "Builder", depth: int
) -> Iterator[tuple[Hashable, Case]] | None:
    match case:
        case WordCase():
            return ((word, WordCase(frozenset({word}))) for word in sorted(case.values))
        case StringCase(values=frozenset()):
            strings = sorted(builder.strings.listed(case))
            return (((str, text), StringCase(values=frozenset({text}))) for text in strings)
        case NumberCase() if (numbers := listed_numbers(case)) is not None:
            whole = NumberCase(is_integer=case.is_integer)
            return ((number, whole._replace(values=frozenset({number}))) for number in numbers)
        case ArrayCase(contains=(), unique=None) if case.min == case.max == len(case.prefix):
            rows = _combinations([_values(item, builder, depth - 1) for item in case.prefix])
            if rows is not None:
                return (((list, keys), case._replace(prefix=items)) for keys, items in rows)
        case ObjectCase(excluded=(), min=0, max=None) if case.rules is CLOSED and case.names is ANY:
            return _constant_objects(case, builder, depth)
    return None


def _constant_objects(
    case: ObjectCase, builder: "Builder", depth: int
) -> Iterator[tuple[Hashable, Case]] | None:
    names = list(dict.fromkeys((*case.properties, *case.required)))
    columns = [_values(case.properties.get(name, NEVER), builder, depth - 1) for name in names]
    for name, column in zip(names, columns, strict=True):
        if column is not None and name not in case.required:
            column[None] = NEVER  # left out

    def constant(keys: tuple[Hashable, ...], values: tuple[Schema, ...]) -> tuple[Hashable, Case]:
        members = {name: v for name, v in zip(names, values, strict=True) if v is not NEVER}
        identity = frozenset(pair for pair in zip(names, keys, strict=True) if pair[1] is not None)
        return identity, ObjectCase(members, tuple(members), CLOSED)

    rows = _combinations(columns)
    return None if rows is None else (constant(*row) for row in rows)


def _combinations(
    columns: list[_Values | None],
) -> Iterator[tuple[tuple[Hashable, ...], tuple[Schema, ...]]] | None:
    finite = [column for column in columns if column is not None]
    if len(finite) < len(columns) or prod(map(len, finite)) > MAX_UNIQUE_ITEMS:
        return None
    keys, schemas = product(*finite), product(*(column.values() for column in finite))
    return zip(keys, schemas, strict=True)
