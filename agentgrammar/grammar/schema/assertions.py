"""Normalise, first half: the cases that a subschema's own keywords describe.

These are the keywords that test the value itself or hand its members to other schemas. The ones
that apply other schemas to the same value are in `normalise.py`.
"""

from collections.abc import Sequence
from decimal import Decimal
from typing import Final

from agentgrammar.errors import GrammarError, LimitError
from agentgrammar.grammar.automaton import Automaton
from agentgrammar.grammar.regular import pattern_automaton
from agentgrammar.grammar.schema import scalars
from agentgrammar.grammar.schema.algebra import Algebra, Cases
from agentgrammar.grammar.schema.cases import (
    ANY,
    CLOSED,
    EVERYTHING,
    NEVER,
    TYPES,
    ArrayCase,
    Bound,
    Case,
    Contains,
    Extent,
    Gap,
    KeyRule,
    MultipleOf,
    Number,
    NumberCase,
    ObjectCase,
    Pattern,
    Schema,
    StringCase,
    WordCase,
    tighter,
)
from agentgrammar.grammar.schema.formats import FORMATS, PYDANTIC_FORMATS
from agentgrammar.grammar.schema.keywords import (
    ON_ARRAYS,
    ON_NUMBERS,
    ON_OBJECTS,
    ON_STRINGS,
    RECEIVER,
    Keywords,
)
from agentgrammar.grammar.schema.limits import Fuel, TrustedEnum
from agentgrammar.grammar.schema.resolve import Raw

_WORDS: Final = {None: "null", True: "true", False: "false"}


class Assertions:
    def __init__(self, algebra: Algebra, fuel: Fuel) -> None:
        self._algebra = algebra
        self._fuel = fuel

    def cases(self, keywords: Keywords) -> Cases:
        present = keywords.present
        cases: Cases = ()
        for whole in self.types(keywords):
            case: Case | None = whole
            if type(whole) is ObjectCase and not ON_OBJECTS.isdisjoint(present):
                case = self._object(keywords)
            elif type(whole) is ArrayCase and not ON_ARRAYS.isdisjoint(present):
                case = self._array(keywords)
            elif type(whole) is StringCase and not ON_STRINGS.isdisjoint(present):
                case = _string(keywords)
            elif type(whole) is NumberCase and not ON_NUMBERS.isdisjoint(present):
                case = _number(keywords, whole)
            if case is not None:
                cases += (case,)
        if "enum" in present:
            listed = self._constants(keywords, "enum", keywords.sequence("enum"))
            cases = self._algebra.intersect(cases, listed)
        if "const" in present:
            listed = self._constants(keywords, "const", [keywords.raw["const"]])
            cases = self._algebra.intersect(cases, listed)
        return cases

    def types(self, keywords: Keywords) -> Cases:
        """What `type` alone allows."""
        if "type" not in keywords.present:
            return EVERYTHING
        declared = keywords.raw["type"]
        if isinstance(declared, str) and declared in TYPES:
            return TYPES[declared].cases
        names = dict.fromkeys(
            [declared] if isinstance(declared, str) else keywords.names("type", declared)
        )
        for name in names:
            if name not in TYPES:
                raise keywords.malformed("type", f"{name!r:.40} isn't one of {', '.join(TYPES)}")
        if "number" in names:
            names.pop("integer", None)
        return tuple(TYPES[name].cases[0] for name in names)

    def key_patterns(self, keywords: Keywords) -> tuple[list[tuple[Automaton, Schema]], list[Gap]]:
        """`patternProperties`, and a gap for each pattern that no automaton can match."""
        patterns, gaps = [], []
        for source, schema in keywords.named_schemas("patternProperties").items():
            place = keywords.place("patternProperties")
            try:
                with self._fuel.metered():
                    automaton = pattern_automaton(keywords.pattern(source), search=True)
            except GrammarError as error:
                gaps.append(Gap(place, str(error), isinstance(error, LimitError)))
            else:
                if automaton is not None:
                    patterns.append((automaton, schema))
        return patterns, gaps

    def _object(self, keywords: Keywords) -> ObjectCase:
        raw, present = keywords.raw, keywords.present
        properties = keywords.named_schemas("properties") if "properties" in raw else {}
        self._fuel.spend(2 * len(properties))
        required = keywords.names("required", raw["required"]) if "required" in raw else ()
        otherwise = keywords.schema("additionalProperties")
        rules = (
            () if otherwise is ANY else CLOSED if otherwise is NEVER else (KeyRule((), otherwise),)
        )
        gaps: list[Gap] = []
        if "patternProperties" in raw:
            patterns, gaps = self.key_patterns(keywords)
            # With a pattern unknown, so is the set of keys that count as additional.
            rules = (KeyRule(tuple(patterns), ANY if gaps else otherwise),)
            on_declared = (KeyRule(tuple(patterns), ANY),)
            for key, schema in properties.items():
                matched = self._algebra.under_rules(on_declared, key)
                properties[key] = self._algebra.all_of(schema, matched)
        names = keywords.schema("propertyNames") if "propertyNames" in present else ANY
        low, high, place = 0, None, None
        if "minProperties" in raw or "maxProperties" in raw:
            low, high = keywords.count("minProperties") or 0, keywords.count("maxProperties")
            place = keywords.place("minProperties" if low else "maxProperties")
        extent = _extent(raw, bool(properties), "additionalProperties", "unevaluatedProperties")
        return ObjectCase(
            properties, required, rules, names, low, high, place, (), tuple(gaps), extent
        )

    def _array(self, keywords: Keywords) -> ArrayCase:
        prefix: tuple[Schema, ...] = ()
        others = "items"
        if "prefixItems" in keywords.present:
            prefix = keywords.schemas("prefixItems")
        elif isinstance(keywords.raw.get("items"), list | tuple):
            prefix, others = keywords.schemas("items"), "additionalItems"
        rest = keywords.schema(others)
        self._fuel.spend(2 * len(prefix))
        low, high = keywords.count("minItems") or 0, keywords.count("maxItems")
        if rest is NEVER:
            high, rest = tighter(high, len(prefix)), ANY
        contains: tuple[Contains, ...] = ()
        if "contains" in keywords.present:
            fewest, most = keywords.count("minContains"), keywords.count("maxContains")
            if fewest != 0 or most is not None:
                fewest = 1 if fewest is None else fewest
                contains = (Contains(keywords.schema("contains"), fewest, most),)
        unique = keywords.place("uniqueItems") if keywords.flag("uniqueItems") else None
        extent = _extent(keywords.raw, bool(prefix), others, "unevaluatedItems")
        return ArrayCase(prefix, rest, low, high, contains, unique, (), extent)

    def _constants(self, keywords: Keywords, keyword: str, values: Sequence[object]) -> Cases:
        """An array or an object becomes a case like any other, so its whitespace is flexible."""
        if isinstance(values, TrustedEnum):
            self._fuel.allow_for(values)
        self._fuel.spend(4 + len(values) // 2)
        if values and all(type(value) is str for value in values):
            return (StringCase(values=frozenset(keywords.names(keyword, values))),)

        def exactly(member: object) -> Schema:
            return Schema(lambda: self._constants(keywords, keyword, [member]))

        words: set[str] = set()
        numbers: set[Number] = set()
        strings: set[str] = set()
        cases: list[Case] = []
        for value in values:
            if value is None or isinstance(value, bool):
                words.add(_WORDS[value])
            elif isinstance(value, int | float | Decimal):
                self._fuel.spend(2)
                numbers.add(keywords.number(keyword, value))
            elif isinstance(value, str):
                strings.add(keywords.text(keyword, value))
            elif isinstance(value, list | tuple):
                self._fuel.spend(32 * len(value))
                cases.append(ArrayCase(tuple(map(exactly, value)), ANY, len(value), len(value)))
            elif isinstance(value, dict):
                self._fuel.spend(32 * len(value))
                keys = keywords.names(keyword, list(value))
                cases.append(ObjectCase({key: exactly(value[key]) for key in keys}, keys, CLOSED))
            else:
                raise keywords.malformed(keyword, f"a {type(value).__name__} isn't a JSON value")
        if words:
            cases.append(WordCase(frozenset(words)))
        if numbers:
            cases.append(NumberCase(values=frozenset(numbers)))
        if strings:
            cases.append(StringCase(values=frozenset(strings)))
        return tuple(cases)


def _extent(raw: Raw, lists_some: bool, others: str, unevaluated: str) -> Extent:
    if others in raw or unevaluated in raw:
        return Extent.COMPLETE
    return Extent.LISTED if lists_some else Extent.UNSAID


def _string(keywords: Keywords) -> StringCase | None:
    raw = keywords.raw
    low, high = keywords.count("minLength") or 0, keywords.count("maxLength")
    matched = []
    if "pattern" in raw:
        source = keywords.pattern(keywords.text("pattern", raw["pattern"]))
        matched.append(Pattern(source, keywords.place("pattern")))
    formats = PYDANTIC_FORMATS if RECEIVER in raw else FORMATS
    if "format" in raw and (name := keywords.text("format", raw["format"])) in formats:
        matched.append(Pattern(name, keywords.place("format")))
        high = tighter(high, formats[name].max_length)
    return StringCase(low, high, tuple(matched)) if high is None or low <= high else None


def _number(keywords: Keywords, whole: NumberCase) -> NumberCase | None:
    step = None
    if "multipleOf" in keywords.raw:
        size = keywords.number("multipleOf", keywords.raw["multipleOf"])
        if size <= 0:
            raise keywords.malformed("multipleOf", "must be above 0")
        step = MultipleOf(size, keywords.place("multipleOf"))
    low = max(_bounds(keywords, "minimum", "exclusiveMinimum"), default=None)
    highs = _bounds(keywords, "maximum", "exclusiveMaximum")
    high = min(highs, key=scalars.upper_order, default=None)
    return scalars.meet_numbers(whole, NumberCase(low, high, step))


def _bounds(keywords: Keywords, inclusive: str, exclusive: str) -> list[Bound]:
    raw = keywords.raw
    strict = raw.get(exclusive, False)
    bounds = []
    if inclusive in raw:
        # In draft 4 the exclusive keyword is a flag on the inclusive one.
        bounds.append(Bound(keywords.number(inclusive, raw[inclusive]), strict is True))
    if not isinstance(strict, bool):
        bounds.append(Bound(keywords.number(exclusive, strict), exclusive=True))
    return bounds
