"""Normalise, second half: from a raw subschema to a `Schema`, applying the keywords that combine.

`$ref`, `allOf`, `anyOf`, `oneOf`, `not`, `if` and the dependencies all become set operations on
cases, so they hold together with whatever keywords stand beside them.
"""

from collections.abc import Iterator
from typing import Final

from agentgrammar.grammar.schema.algebra import Algebra, Cases, unknown
from agentgrammar.grammar.schema.assertions import Assertions
from agentgrammar.grammar.schema.cases import ANY, EVERYTHING, NEVER, TYPES, Gap, ObjectCase, Schema
from agentgrammar.grammar.schema.keywords import (
    ASSERTIONS,
    BEYOND_TYPE,
    DEPENDENCIES,
    IN_PLACE,
    REFERENCES,
    UNEVALUATED,
    Keywords,
)
from agentgrammar.grammar.schema.limits import MAX_SCHEMA_DEPTH, Fuel, too_deep
from agentgrammar.grammar.schema.resolve import Document, Place, Raw, Scope
from agentgrammar.grammar.schema.unevaluated import restrict_unevaluated

_ONLY_REF: Final = frozenset({"$ref"})
_HOLD_MEMBERS: Final = frozenset({"properties", "patternProperties", "additionalProperties"})


class Normaliser:
    """The normal form of one document, worked out as far as it is read, starting at `root`."""

    def __init__(self, raw: Raw | bool, fuel: Fuel | None = None) -> None:
        self.fuel: Final = fuel or Fuel()
        self.document: Final = Document(raw, self.fuel)
        self.algebra: Final = Algebra(self.fuel)
        self.assertions: Final = Assertions(self.algebra, self.fuel)
        self.sources: Final[dict[Schema, Keywords]] = {}
        self._schemas: dict[tuple[int, Scope], Schema] = {}
        self._under_way: list[Keywords] = []
        self.root: Final = self._load(raw, self.document.scope) or NEVER

    def release(self) -> None:
        """Breaks the reference cycles. Collecting them would cost a third as much as compiling."""
        self.sources.clear()
        self._schemas.clear()

    def referent(self, keywords: Keywords, keyword: str, depth: int = 0) -> Schema:
        target = self.document.follow(keywords.raw, keyword, keywords.scope)
        if target is None:
            reason = f"{keywords.raw[keyword]!r} is another document, and none is ever fetched"
            return Schema(unknown(Gap(keywords.place(keyword), reason)))
        if depth > MAX_SCHEMA_DEPTH:
            raise self._endless(keywords.place(keyword))
        schema = self._load(*target, entered=True, depth=depth + 1)
        if schema is None:
            raise keywords.malformed(keyword, "points to something that isn't a schema")
        return schema

    def dependencies(self, keywords: Keywords) -> Iterator[tuple[str, tuple[str, ...] | Schema]]:
        """Each key that has a dependency, with the keys or the schema that it brings."""
        for keyword in sorted(keywords.present & DEPENDENCIES):
            for key, value in keywords.mapping(keyword).items():
                is_list = isinstance(value, list | tuple) and keyword != "dependentSchemas"
                if is_list or keyword == "dependentRequired":
                    yield key, keywords.names(keyword, value)
                else:
                    yield key, keywords.load(keyword, value, key)

    def _load(
        self, raw: object, scope: Scope, *, entered: bool = False, depth: int = 0
    ) -> Schema | None:
        if not isinstance(raw, dict):
            return ANY if raw is True else NEVER if raw is False else None
        if BEYOND_TYPE.isdisjoint(raw):
            # Most subschemas end here: a bare type, whose grammar is ready-made.
            name = raw.get("type")
            if type(name) is str and name in TYPES:
                return TYPES[name]
            if "type" not in raw:
                return ANY
        if not entered and ("$id" in raw or "id" in raw):
            scope = self.document.enter(raw, scope)
        key = (id(raw), scope)
        schema = self._schemas.get(key)
        if schema is None:
            self.fuel.spend(6)
            present = ASSERTIONS[scope.draft].intersection(raw)
            keywords = Keywords(raw, scope, present, self.document, self._load)
            if "$ref" in present and (scope.draft <= 7 or present == _ONLY_REF):
                schema = self.referent(keywords, "$ref", depth)
            else:
                if IN_PLACE.isdisjoint(present):
                    is_flat = _HOLD_MEMBERS.isdisjoint(present)
                    schema = Schema(lambda: self.assertions.cases(keywords), is_flat=is_flat)
                else:
                    schema = Schema(lambda: self._combined(keywords), is_flat=False)
                self.sources[schema] = keywords
            self._schemas[key] = schema
        return schema

    def _combined(self, keywords: Keywords) -> Cases:
        if keywords in self._under_way:
            raise self._endless(keywords.place(min(keywords.present & IN_PLACE)))
        if len(self._under_way) >= MAX_SCHEMA_DEPTH:
            raise too_deep()
        self._under_way.append(keywords)
        cases = self._conditioned(self._conjoined(keywords), keywords)
        if not UNEVALUATED.isdisjoint(keywords.present):
            cases = restrict_unevaluated(cases, keywords, self)
        self._under_way.pop()
        return cases

    def _conjoined(self, keywords: Keywords) -> Cases:
        """Applies the keywords that declare keys, in the order written, which becomes theirs."""
        algebra = self.algebra
        own = self.assertions.cases(keywords)
        cases = self.assertions.types(keywords) if "properties" in keywords.raw else own
        for keyword in keywords.raw:
            if keyword not in keywords.present:
                continue
            if keyword == "properties":
                cases = algebra.intersect(cases, own)
            elif keyword in REFERENCES:
                cases = algebra.intersect(cases, self.referent(keywords, keyword).cases)
            elif keyword == "allOf":
                for part in keywords.schemas(keyword):
                    cases = algebra.intersect(cases, part.cases)
            elif keyword == "anyOf":
                cases = algebra.intersect(cases, algebra.unite(keywords.schemas(keyword)))
            elif keyword == "oneOf":
                cases = algebra.exactly_one(cases, [b.cases for b in keywords.schemas(keyword)])
        return cases

    def _conditioned(self, cases: Cases, keywords: Keywords) -> Cases:
        algebra = self.algebra
        if "if" in keywords.present and ("then" in keywords.raw or "else" in keywords.raw):
            condition = keywords.schema("if").cases
            then, otherwise = keywords.schema("then").cases, keywords.schema("else").cases
            met = algebra.intersect(algebra.intersect(cases, condition), then)
            cases = met + algebra.subtract(algebra.intersect(cases, otherwise), condition)
        for key, dependent in self.dependencies(keywords):
            if isinstance(dependent, Schema):
                cases = self._given(cases, key, dependent)
            else:
                lacking = [ObjectCase({name: NEVER}, (key,)) for name in dependent if name != key]
                cases = algebra.subtract(cases, lacking)
        if "not" in keywords.present:
            cases = algebra.subtract(cases, keywords.schema("not").cases)
        return cases

    def _given(self, cases: Cases, key: str, dependent: Schema) -> Cases:
        """`cases`, where an object that has `key` must fit `dependent` too."""
        algebra = self.algebra
        with_key: Cases = (ObjectCase({}, (key,)),)
        either = algebra.intersect(with_key, dependent.cases) + algebra.subtract(
            EVERYTHING, with_key
        )
        return algebra.intersect(cases, either)

    def _endless(self, place: Place) -> Exception:
        path = self.document.paths(place)[0]
        return too_deep(f"{path}: references that go round with no content between them nest")
