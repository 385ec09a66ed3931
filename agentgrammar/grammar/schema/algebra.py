"""Intersect: the exact Boolean algebra of schemas in normal form.

`all_of`, `any_of` and `negate` make schemas that are normalised when first read. They are interned,
so combining recursive schemas comes back to a combination already seen. `intersect`, `subtract`
and `exactly_one` do the work on cases.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Final

from agentgrammar.errors import LimitError
from agentgrammar.grammar.regular import accepts
from agentgrammar.grammar.schema import scalars
from agentgrammar.grammar.schema.cases import (
    ANY,
    CLOSED,
    EVERYTHING,
    NEVER,
    ArrayCase,
    Case,
    Contains,
    Gap,
    KeyRule,
    NumberCase,
    ObjectCase,
    Schema,
    StringCase,
    WordCase,
    tighter,
)
from agentgrammar.grammar.schema.discriminators import rivals_of
from agentgrammar.grammar.schema.limits import MAX_SCHEMA_CASES, Fuel

Cases = tuple[Case, ...]

_WHOLE_TYPE: Final[dict[type, Case]] = {type(case): case for case in EVERYTHING}


class Algebra:
    def __init__(self, fuel: Fuel) -> None:
        self._fuel = fuel
        self._intersections: dict[tuple[Schema, ...], Schema] = {}
        self._factors: dict[Schema, tuple[Schema, ...]] = {}
        self._unions: dict[tuple[Schema, ...], Schema] = {}
        self._negations: dict[Schema, Schema] = {ANY: NEVER, NEVER: ANY}
        self._negated: set[Schema] = set()
        self._shapes: dict[int, tuple[ObjectCase, frozenset[int]]] = {}

    def all_of(self, *schemas: Schema) -> Schema:
        """The values that fit every schema. Keys come in the order of the first to declare them."""
        factors = {
            factor: None
            for schema in schemas
            if schema is not ANY
            for factor in self._factors.get(schema, (schema,))
        }
        if len(factors) < 2:
            return next(iter(factors), ANY)
        self._fuel.spend(len(factors))
        if NEVER in factors or any(self._negations.get(factor) in factors for factor in factors):
            return NEVER
        key = tuple(factors)
        if key not in self._intersections:
            is_flat = all(factor.is_flat for factor in key)
            schema = Schema(lambda: self._intersection(key), is_flat=is_flat)
            self._intersections[key] = schema
            self._factors[schema] = key
        return self._intersections[key]

    def any_of(self, *schemas: Schema) -> Schema:
        key = tuple(schema for schema in schemas if schema is not NEVER)
        if len(key) < 2:
            return key[0] if key else NEVER
        if key not in self._unions:
            self._unions[key] = Schema(lambda: self.unite(key), is_flat=False)
        return self._unions[key]

    def negate(self, schema: Schema) -> Schema:
        if schema not in self._negations:
            negation = Schema(
                lambda: self.subtract(EVERYTHING, schema.cases), is_flat=schema.is_flat
            )
            self._negations[schema], self._negations[negation] = negation, schema
            self._negated.add(negation)
        return self._negations[schema]

    def value_of(self, case: ObjectCase, key: str) -> Schema:
        """What the value of `key` must fit."""
        return case.properties.get(key) or self.under_rules(case.rules, key)

    def under_rules(self, rules: tuple[KeyRule, ...], key: str) -> Schema:
        if not rules:
            return ANY
        if rules is CLOSED:
            return NEVER
        schemas = []
        for rule in rules:
            self._fuel.spend(1 + len(rule.patterns) * (1 + len(key) // 2))
            matched = [schema for pattern, schema in rule.patterns if accepts(pattern, key)]
            schemas += matched or [rule.otherwise]
        return self.all_of(*schemas)

    def unite(self, schemas: Iterable[Schema]) -> Cases:
        cases: list[Case] = []
        for schema in schemas:
            cases += schema.cases
            self._fuel.spend(len(schema.cases))
        return _distinct(cases)

    def intersect(self, left: Cases, right: Cases) -> Cases:
        if left is EVERYTHING:
            return right
        if right is EVERYTHING:
            return left
        self._fuel.spend(1 + len(left) * len(right) // 8)
        cases = []
        for a in left:
            for b in right:
                if type(a) is type(b) and (both := self._meet(a, b)) is not None:
                    cases.append(both)
            _check_growth(len(cases), len(left) + len(right))
        return _distinct(cases)

    def subtract(self, left: Cases, right: Sequence[Case]) -> Cases:
        for b in right:
            self._fuel.spend(1 + len(left) // 8)
            cases: list[Case] = []
            for a in left:
                if type(a) is not type(b) or self._are_apart(a, b, 1, flat_only=True):
                    cases.append(a)
                else:
                    remainders = (self._meet(a, way) for way in self._violations(b))
                    cases += (case for case in remainders if case is not None)
                _check_growth(len(cases), len(left))
            left = _distinct(cases)
        return left

    def exactly_one(self, context: Cases, branches: Sequence[Cases]) -> Cases:
        """The values of `context` that fit just one branch."""
        types = set(map(type, context))
        branches = [tuple(case for case in branch if type(case) in types) for branch in branches]
        cases: list[Case] = []
        for branch, rivals in zip(branches, rivals_of(branches, self._fuel), strict=True):
            cases += self.subtract(self.intersect(context, branch), rivals)
            _check_growth(len(cases), len(branches))
        return tuple(cases)

    def are_disjoint(self, a: Schema, b: Schema, depth: int = 2, flat_only: bool = False) -> bool:
        """True only if no value fits both. It looks `depth` levels into objects."""
        if a is NEVER or b is NEVER:
            return True
        if a is b or a is ANY or b is ANY or (flat_only and not (a.is_flat and b.is_flat)):
            return False
        self._fuel.spend(1 + len(a.cases) * len(b.cases) // 8)
        return all(
            type(x) is not type(y) or self._are_apart(x, y, depth, flat_only)
            for x in a.cases
            for y in b.cases
        )

    def objects_are_apart(
        self, a: ObjectCase, b: ObjectCase, depth: int = 2, flat_only: bool = False
    ) -> bool:
        """Whether one excludes the other, or requires a key whose value can't suit both."""
        for one, other in ((a, b), (b, a)):
            if one.excluded and self._rules_out(one.excluded, self._shapes_in(other)):
                return True
        for key in (*a.required, *b.required) if depth else ():
            self._fuel.spend(1)
            values = self.value_of(a, key), self.value_of(b, key)
            if self.are_disjoint(*values, depth - 1, flat_only):
                return True
        return False

    def _shapes_in(self, case: ObjectCase) -> frozenset[int]:
        """The shapes that `case` is the intersection of. Copies of a case share its `properties`.

        Without knowing a shape when it comes round again, negating a `oneOf` of n objects would
        take n**n cases, nearly all of them contradictory.
        """
        if case.factors is not None:
            return case.factors
        if not (case.properties or case.required or case.rules) and case.names is ANY:
            return frozenset()
        numbered = (case, frozenset({len(self._shapes)}))
        return self._shapes.setdefault(id(case.properties), numbered)[1]

    def _rules_out(self, excluded: tuple[ObjectCase, ...], shapes: frozenset[int]) -> bool:
        self._fuel.spend(len(excluded) // 4)
        return any(self._shapes_in(shape) <= shapes for shape in excluded)

    def _are_apart(self, a: Case, b: Case, depth: int, flat_only: bool) -> bool:
        if isinstance(a, ObjectCase) and isinstance(b, ObjectCase):
            return self.objects_are_apart(a, b, depth, flat_only)
        return not isinstance(a, ArrayCase) and self._meet(a, b) is None

    def _intersection(self, factors: tuple[Schema, ...]) -> Cases:
        # Negations go last, and as subtractions: those are cheap where the two don't overlap.
        cases = EVERYTHING
        for factor in factors:
            if factor not in self._negated:
                cases = self.intersect(cases, factor.cases)
        for factor in factors:
            if factor in self._negated:
                cases = self.subtract(cases, self._negations[factor].cases)
        return cases

    def _meet(self, a: Case, b: Case) -> Case | None:
        """The intersection of two cases of one type, or `None` where it is plainly empty."""
        if a is b or b is _WHOLE_TYPE[type(b)]:
            return a
        if a is _WHOLE_TYPE[type(a)]:
            return b
        self._fuel.spend(4 + len(a.gaps) + len(b.gaps))
        if isinstance(a, ObjectCase) and isinstance(b, ObjectCase):
            return self._meet_objects(a, b)
        if isinstance(a, StringCase) and isinstance(b, StringCase):
            sizes = (len(a.values or a.banned), len(b.values or b.banned))
            self._fuel.spend(sum(sizes) // 16 + len(a.matched) + len(a.unmatched))
            return scalars.meet_strings(a, b)
        if isinstance(a, NumberCase) and isinstance(b, NumberCase):
            self._fuel.spend(4 + len(a.values or a.off_steps) + len(b.values or b.off_steps))
            return scalars.meet_numbers(a, b)
        if isinstance(a, ArrayCase) and isinstance(b, ArrayCase):
            return self._meet_arrays(a, b)
        assert isinstance(a, WordCase)
        assert isinstance(b, WordCase)
        return scalars.meet_words(a, b)

    def _meet_arrays(self, a: ArrayCase, b: ArrayCase) -> ArrayCase | None:
        low, high = max(a.min, b.min), tighter(a.max, b.max)
        if high is not None and low > high:
            return None
        length = max(len(a.prefix), len(b.prefix))
        self._fuel.spend(length + len(a.contains))
        prefix = tuple(self.all_of(a.item(i), b.item(i)) for i in range(length))
        if NEVER in prefix[:low]:
            return None
        contains = tuple(dict.fromkeys(a.contains + b.contains))
        rest = self.all_of(a.rest, b.rest)
        unique, extent = a.unique or b.unique, max(a.extent, b.extent)
        return ArrayCase(prefix, rest, low, high, contains, unique, a.gaps + b.gaps, extent)

    def _meet_objects(self, a: ObjectCase, b: ObjectCase) -> ObjectCase | None:
        low, high = max(a.min, b.min), tighter(a.max, b.max)
        if (high is not None and low > high) or self.objects_are_apart(a, b, 1, flat_only=True):
            return None
        changed = {**a.properties, **b.properties} if b.rules else b.properties
        self._fuel.spend(len(changed) + (len(a.properties) + len(a.excluded)) // 8)
        properties = dict(a.properties)
        for key in changed:
            properties[key] = self.all_of(self.value_of(a, key), self.value_of(b, key))
        is_closed = a.rules is CLOSED or b.rules is CLOSED
        return ObjectCase(
            properties,
            tuple(dict.fromkeys(a.required + b.required)),
            CLOSED if is_closed else tuple(dict.fromkeys(a.rules + b.rules)),
            self.all_of(a.names, b.names),
            low,
            high,
            b.count_place if b.min > a.min else a.count_place or b.count_place,
            tuple({self._shapes_in(shape): shape for shape in a.excluded + b.excluded}.values()),
            a.gaps + b.gaps,
            max(a.extent, b.extent),
            self._shapes_in(a) | self._shapes_in(b),
        )

    def _violations(self, case: Case) -> Iterator[Case]:
        """Cases whose union is what `case` leaves of its type."""
        if case.gaps:
            yield _WHOLE_TYPE[type(case)]._replace(gaps=case.gaps)
        match case:
            case WordCase():
                yield from scalars.word_violations(case)
            case NumberCase():
                yield from scalars.number_violations(case)
            case StringCase():
                yield from scalars.string_violations(case)
            case ArrayCase():
                yield from self._array_violations(case)
            case ObjectCase():
                yield from self._object_violations(case)

    def _array_violations(self, case: ArrayCase) -> Iterator[ArrayCase]:
        if case.min:
            yield ArrayCase(max=case.min - 1)
        if case.max is not None:
            yield ArrayCase(min=case.max + 1)
        for position, item in enumerate(case.prefix):
            if item is not ANY:
                yield ArrayCase((*(ANY,) * position, self.negate(item)), min=position + 1)
        if case.rest is not ANY:
            misfit = Contains(self.negate(case.rest), 1, None, len(case.prefix))
            yield ArrayCase(contains=(misfit,))
        for counted in case.contains:
            if counted.min:
                yield ArrayCase(contains=(counted._replace(min=0, max=counted.min - 1),))
            if counted.max is not None:
                yield ArrayCase(contains=(counted._replace(min=counted.max + 1, max=None),))
        if case.unique:
            gap = Gap(case.unique, "a grammar can't require that two items be equal")
            yield ArrayCase(min=2, gaps=(gap,))

    def _object_violations(self, case: ObjectCase) -> Iterator[ObjectCase]:
        if case.min:
            yield ObjectCase({}, max=case.min - 1, count_place=case.count_place)
        if case.max is not None:
            yield ObjectCase({}, min=case.max + 1, count_place=case.count_place)
        yield from case.excluded
        keys = {*case.properties, *case.required}
        shape = case._replace(min=0, max=None, excluded=(), gaps=())
        if case.rules or case.names is not ANY or len(keys) > 1:
            yield ObjectCase({}, excluded=(shape,))
        elif keys:
            # The usual `if` tests one key. Spelled out, it prunes the cases that contradict it.
            [key] = keys
            value = self.value_of(case, key)
            if value.is_flat:
                yield ObjectCase({key: self.negate(value)}, () if case.required else (key,))
            else:
                yield ObjectCase({}, excluded=(shape,))


def unknown(gap: Gap) -> Cases:
    """Any value that passes a test which no grammar can make."""
    return tuple(case._replace(gaps=(gap,)) for case in EVERYTHING)


def _distinct(cases: list[Case]) -> Cases:
    if len(cases) < 2:
        return tuple(cases)
    return tuple({id(c) if isinstance(c, ObjectCase) else c: c for c in cases}.values())


def _check_growth(count: int, count_before: int) -> None:
    if count > MAX_SCHEMA_CASES + count_before:
        raise LimitError(
            f"a subschema multiplies into more alternatives than MAX_SCHEMA_CASES "
            f"({MAX_SCHEMA_CASES}); combine fewer of allOf, anyOf, oneOf and if"
        )
