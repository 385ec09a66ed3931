"""Checks, after decoding, the keywords of a raw schema that its grammar couldn't enforce.

The schema may come from a stranger. So the check is `jsonschema`'s, kept from what a hostile schema
could abuse: it fetches nothing, follows a bounded number of references, and matches patterns with
automata, which don't backtrack.
"""

from collections.abc import Callable, Iterator
from fractions import Fraction
from itertools import islice
from typing import Any, Final

import jsonschema
from jsonschema.validators import extend, validator_for
from referencing import Registry

from agentgrammar.errors import LimitError, UnsupportedSchemaError
from agentgrammar.grammar.nodes import Unenforced
from agentgrammar.grammar.regular import accepts, pattern_automaton
from agentgrammar.grammar.schema.formats import FORMATS, format_automaton
from agentgrammar.grammar.schema.keywords import REFERENCES
from agentgrammar.tools.schemas import MAX_REPORTED_ERRORS

MAX_REFERENCES_FOLLOWED: Final = 20_000
"""In checking one call. A few definitions that each name the next twice would take for ever."""

_CHECKED: Final = {"uniqueItems", "multipleOf", "minProperties", "maxProperties"}
# For these `jsonschema` calls `re` and follows references by itself, out of our reach.
_UNBOUNDED: Final = {"patternProperties", "unevaluatedProperties", "unevaluatedItems"}
_DRAFTS: Final = (
    jsonschema.Draft202012Validator,
    jsonschema.Draft201909Validator,
    jsonschema.Draft4Validator,
)

_Errors = Iterator[jsonschema.ValidationError]


class SchemaCheck:
    """Raises `UnsupportedSchemaError` for any of `gaps` that it can't check either."""

    def __init__(self, schema: dict[str, Any], gaps: tuple[Unenforced, ...]) -> None:
        for gap in gaps:
            if gap.path.rpartition("/")[2] not in _CHECKED:
                raise UnsupportedSchemaError(gap.reason, gap.path)
        keys: set[str] = set()
        plain = _in_one_draft(schema, keys)
        draft = _draft_of(schema)
        if draft is None or keys & _UNBOUNDED:
            why = f"that has {min(keys & _UNBOUNDED)}" if draft else "that fits no draft"
            reason = f"{gaps[0].reason}, and it can't be checked afterwards in a schema {why}"
            raise UnsupportedSchemaError(reason, gaps[0].path)
        keywords = {k: self._counted(draft.VALIDATORS[k]) for k in REFERENCES & {*draft.VALIDATORS}}
        keywords.update(pattern=_pattern, format=_format, multipleOf=_multiple_of)
        # An empty registry, since the default one fetches what a `$ref` names.
        self._validator = extend(draft, keywords)(plain, registry=Registry())  # type: ignore[no-untyped-call]
        self._followed = 0

    def problems(self, value: Any) -> list[str]:
        self._followed = 0
        try:
            errors = list(islice(self._validator.iter_errors(value), MAX_REPORTED_ERRORS))
        except (LimitError, RecursionError):
            return ["the value is too large or too deeply nested to be checked"]
        return [f"{'.'.join(map(str, e.path)) or 'the value'}: {e.message:.200}" for e in errors]

    def _counted(self, follow: Callable[..., _Errors]) -> Callable[..., _Errors]:
        def counted(*arguments: Any) -> _Errors:
            self._followed += 1
            if self._followed > MAX_REFERENCES_FOLLOWED:
                raise LimitError("MAX_REFERENCES_FOLLOWED")
            return follow(*arguments)

        return counted


def _draft_of(schema: dict[str, Any]) -> Any:
    """The draft that `schema` declares or, failing that, the latest in which it is well formed."""
    declared = isinstance(schema.get("$schema"), str) and validator_for(schema, default=None)  # type: ignore[arg-type]
    for draft in (declared, *_DRAFTS) if declared else _DRAFTS:
        if draft(draft.META_SCHEMA).is_valid(schema):
            return draft
    return None


def _in_one_draft(value: Any, keys: set[str]) -> Any:
    """A copy with no `$schema`, at which `jsonschema` would drop our keywords. Gathers its keys."""
    if isinstance(value, list):
        return [_in_one_draft(item, keys) for item in value]
    if not isinstance(value, dict):
        return value
    keys.update(value)
    kept = ((k, v) for k, v in value.items() if k != "$schema" or not isinstance(v, str))
    return {key: _in_one_draft(member, keys) for key, member in kept}


def _pattern(validator: Any, pattern: str, value: object, schema: object) -> _Errors:
    try:
        fits = not isinstance(value, str) or accepts(pattern_automaton(pattern, search=True), value)
    except LimitError:  # its counts are too large for an automaton, and the grammar has kept them
        return
    if not fits:
        yield jsonschema.ValidationError(f"{value!r} does not match {pattern!r}")


def _format(validator: Any, name: str, value: object, schema: object) -> _Errors:
    """The grammar asserts formats, so a `oneOf` of two must mean the same here."""
    if isinstance(value, str) and name in FORMATS and not accepts(format_automaton(name), value):
        yield jsonschema.ValidationError(f"{value!r} is not a {name}")


def _multiple_of(validator: Any, step: float, value: object, schema: object) -> _Errors:
    """In decimals, as both were written. In floats, 0.3 is no multiple of 0.1."""
    if validator.is_type(value, "number") and Fraction(repr(value)) % Fraction(repr(step)):
        yield jsonschema.ValidationError(f"{value!r} is not a multiple of {step!r}")
