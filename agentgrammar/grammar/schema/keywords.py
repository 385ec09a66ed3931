"""The keywords of each draft, and checked access to the values that one subschema gives them.

A value of the wrong shape is an error that names its path. A keyword that the schema's draft
doesn't define is an annotation, as the specification says.
"""

from collections.abc import Callable, Sequence
from decimal import Decimal
from fractions import Fraction
from typing import Any, Final

from agentgrammar.errors import GrammarError
from agentgrammar.grammar.regular.flavours import flavoured
from agentgrammar.grammar.schema.cases import ANY, Number, Schema
from agentgrammar.grammar.schema.resolve import UNDECLARED, Document, Place, Raw, Scope


def _set(keywords: str) -> frozenset[str]:
    return frozenset(keywords.split())


ON_NUMBERS: Final = _set("minimum maximum exclusiveMinimum exclusiveMaximum multipleOf")
ON_STRINGS: Final = _set("minLength maxLength pattern format")
ON_ARRAYS: Final = _set(
    "prefixItems items additionalItems minItems maxItems uniqueItems "
    "contains minContains maxContains"
)
ON_OBJECTS: Final = _set(
    "properties required additionalProperties patternProperties propertyNames "
    "minProperties maxProperties"
)
REFERENCES: Final = _set("$ref $dynamicRef $recursiveRef")
DEPENDENCIES: Final = _set("dependencies dependentRequired dependentSchemas")
UNEVALUATED: Final = _set("unevaluatedItems unevaluatedProperties")
IN_PLACE: Final = REFERENCES | DEPENDENCIES | UNEVALUATED | _set("allOf anyOf oneOf not if")
"""The keywords that apply other schemas to the very same value."""

BEYOND_TYPE: Final = (
    ON_NUMBERS | ON_STRINGS | ON_ARRAYS | ON_OBJECTS | IN_PLACE | _set("enum const")
)

_ALL: Final = BEYOND_TYPE | {"type"}
_DRAFT_2019: Final = _ALL - _set("prefixItems $dynamicRef")
_DRAFT_7: Final = (
    _DRAFT_2019
    - UNEVALUATED
    - _set("$recursiveRef dependentRequired dependentSchemas minContains maxContains")
)
_DRAFT_6: Final = _DRAFT_7 - {"if"}
ASSERTIONS: Final = {
    UNDECLARED: _ALL,
    2020: _ALL - {"$recursiveRef"},
    2019: _DRAFT_2019,
    7: _DRAFT_7,
    6: _DRAFT_6,
    4: _DRAFT_6 - _set("const contains propertyNames"),
}

RECEIVER: Final = "x-agentgrammar-receiver"
"""In the schema of a Python type, it gives the `pattern`, `patternProperties` or `format` beside it
the meaning that Pydantic does. Its value is Pydantic's `regex_engine`."""

_LARGEST_EXPONENT: Final = 400  # past the range of a double, in both directions

Loader = Callable[[object, Scope], Schema | None]
"""Gives the schema for a raw value, or `None` if that isn't one."""


class Keywords:
    """One subschema. `present` holds those of its keywords that assert something."""

    __slots__ = ("_document", "_load", "present", "raw", "scope")

    def __init__(
        self, raw: Raw, scope: Scope, present: frozenset[str], document: Document, load: Loader
    ) -> None:
        self.raw: Final = raw
        self.scope: Final = scope
        self.present: Final = present
        self._document = document
        self._load = load

    def place(self, keyword: str) -> Place:
        return Place(self.raw, keyword)

    def malformed(self, keyword: str, problem: str) -> GrammarError:
        return self._document.malformed(self.place(keyword), problem)

    def schema(self, keyword: str) -> Schema:
        """The schema under `keyword`, or any value without one."""
        return self.load(keyword, self.raw[keyword]) if keyword in self.raw else ANY

    def schemas(self, keyword: str) -> tuple[Schema, ...]:
        return tuple(self.load(keyword, item) for item in self.sequence(keyword))

    def named_schemas(self, keyword: str) -> dict[str, Schema]:
        load, scope = self._load, self.scope
        return {
            name: load(member, scope) or self.load(keyword, member, name)
            for name, member in self.mapping(keyword).items()
        }

    def load(self, keyword: str, value: object, name: str | None = None) -> Schema:
        schema = self._load(value, self.scope)
        if schema is None:
            subject = "" if name is None else f" for {name!r}"
            raise self._expected(keyword, f"a schema (an object or a boolean){subject}", value)
        return schema

    def sequence(self, keyword: str) -> Sequence[Any]:
        value = self.raw[keyword]
        if not isinstance(value, list | tuple):
            raise self._expected(keyword, "an array", value)
        return value

    def mapping(self, keyword: str) -> dict[str, Any]:
        value = self.raw[keyword]
        if not isinstance(value, dict):
            raise self._expected(keyword, "an object", value)
        self.names(keyword, list(value))
        return value

    def names(self, keyword: str, value: object) -> tuple[str, ...]:
        if not isinstance(value, list | tuple):
            raise self._expected(keyword, "an array of names", value)
        try:
            "".join(value).encode()  # one pass in C
        except (TypeError, UnicodeEncodeError):
            for name in value:
                self.text(keyword, name)
        return tuple(value)

    def text(self, keyword: str, value: object) -> str:
        if not isinstance(value, str):
            raise self._expected(keyword, "a string", value)
        try:
            value.encode()
        except UnicodeEncodeError:
            raise self.malformed(keyword, "holds a lone surrogate") from None
        return str.__str__(value)

    def pattern(self, source: str) -> str:
        """`source`, in the flavour of whatever will check it."""
        if RECEIVER not in self.raw:
            return source
        return flavoured(source, self.text(RECEIVER, self.raw[RECEIVER]))

    def number(self, keyword: str, value: object) -> Number:
        """A float stands for the decimal that its author wrote, not for its binary value."""
        if isinstance(value, int) and not isinstance(value, bool):
            if value.bit_length() > 3 * _LARGEST_EXPONENT:
                raise self.malformed(keyword, "is beyond the range of a double")
            return int(value)
        if not isinstance(value, float | Decimal):
            raise self._expected(keyword, "a number", value)
        decimal = Decimal(float.__repr__(value)) if isinstance(value, float) else value
        if not decimal.is_finite() or abs(int(decimal.as_tuple().exponent)) > _LARGEST_EXPONENT:
            raise self.malformed(keyword, f"expected a finite number, not {value!r:.40}")
        numerator, denominator = decimal.as_integer_ratio()
        whole = self.number(keyword, numerator)
        return whole if denominator == 1 else Fraction(whole, denominator)

    def count(self, keyword: str) -> int | None:
        if keyword not in self.present:
            return None
        value = self.number(keyword, self.raw[keyword])
        if not isinstance(value, int) or value < 0:
            raise self.malformed(keyword, f"must be a whole number, 0 or more, not {value}")
        return value

    def flag(self, keyword: str) -> bool:
        value = self.raw.get(keyword, False)
        if not isinstance(value, bool):
            raise self._expected(keyword, "true or false", value)
        return value

    def _expected(self, keyword: str, expected: str, value: object) -> GrammarError:
        is_brief = value is None or isinstance(value, str | bool | float)
        found = f"{value!r:.40}" if is_brief else f"a value of type {type(value).__name__}"
        return self.malformed(keyword, f"expected {expected}, not {found}")
