"""Lets a `Decimal` arrive with the digits that the model wrote.

Pydantic reads a JSON number with a fraction as a float before it makes a `Decimal` of it, but reads
a string exactly. So the numbers that are bound for a `Decimal` are put in quotes first. The rest of
the text is untouched, and is validated once, as JSON, just as it would have been.
"""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from itertools import count
from typing import Any, Final

from agentgrammar.errors import ModelRetry
from agentgrammar.grammar.schema.typed import DECIMAL

_Schema = Mapping[str, Any]

_STRING_OR_NUMBER: Final = re.compile(r'"(?:[^"\\]++|\\.)*+"|-?[0-9]++([.eE][-+.eE0-9]++)?')


@dataclass(frozen=True, slots=True)
class _Float:
    """A number with a fraction or an exponent, and how many such come before it."""

    text: str
    position: int


class Decimals:
    """Where a type has `Decimal`s, by the marks in its `EnforcedSchema`."""

    def __init__(self, schema: _Schema) -> None:
        self._root = schema if _has_mark(schema) else None
        self._definitions = {
            f"#/$defs/{name}": one for name, one in schema.get("$defs", {}).items()
        }

    def quoted(self, text: str) -> str:
        """Raises `ModelRetry` for a number that would be rounded and can't be quoted."""
        if self._root is None:
            return text
        positions = count()
        try:
            value = json.loads(text, parse_float=lambda number: _Float(number, next(positions)))
            chosen = set(self._bound_for_decimals(value, [self._root]))
        except (ValueError, RecursionError):  # Pydantic will say what is wrong
            return text
        positions = count()
        return _STRING_OR_NUMBER.sub(
            lambda token: f'"{token[0]}"' if token[1] and next(positions) in chosen else token[0],
            text,
        )

    def _bound_for_decimals(self, value: Any, schemas: list[Any]) -> Iterator[int]:
        if not isinstance(value, _Float | list | dict):
            return
        options = self._options(schemas)
        if isinstance(value, _Float):
            if _is_for_decimal(value.text, options):
                yield value.position
        elif isinstance(value, list):
            arrays = [one for one in options if _may_be(one, "array")]
            for index, item in enumerate(value):
                yield from self._bound_for_decimals(item, [_item(one, index) for one in arrays])
        else:
            objects = [one for one in options if _may_be(one, "object")]
            # With no fit, validation fails or goes by other names, and then any may be the one.
            objects = [one for one in objects if self._fits(value, one)] or objects
            for key, member in value.items():
                yield from self._bound_for_decimals(member, [_member(one, key) for one in objects])

    def _options(self, schemas: list[Any]) -> list[_Schema]:
        """`schemas` with their references followed and their unions spread out, each once."""
        options: list[_Schema] = []
        pending, seen = list(schemas), set()
        while pending:
            schema = pending.pop()
            if schema is False or id(schema) in seen:
                continue
            seen.add(id(schema))
            if schema is True:
                options.append({})
            elif DECIMAL in schema:
                options.append(schema)
                pending += [one for one in schema.get("anyOf", ()) if _holds_members(one)]
            elif "$ref" in schema:
                pending.append(self._definitions.get(schema["$ref"], True))
            elif members := schema.get("anyOf") or schema.get("oneOf"):
                pending += members
            else:
                options.append(schema)
        return options

    def _fits(self, value: dict[str, Any], schema: _Schema) -> bool:
        """Tells the members of a union apart, by their keys and their tags."""
        return all(key in value for key in schema.get("required", ())) and all(
            any(_may_hold(one, member) for one in self._options([_member(schema, key)]))
            for key, member in value.items()
        )


def _is_for_decimal(number: str, options: list[_Schema]) -> bool:
    """In a union, Pydantic gives a number to a `float` first, and a string to a `str`."""
    rivals = [one for one in options if DECIMAL not in one]
    if len(rivals) == len(options):
        return False
    if any(_may_be(one, "number") and _may_hold(one, float(number)) for one in rivals):
        return False
    if not any(_may_be(one, "string") and _may_hold(one, number) for one in rivals):
        return True
    if _is_rounded(number):
        raise ModelRetry(f"Validation failed:\n- {number} would be rounded; write it as a string")
    return False


def _is_rounded(number: str) -> bool:
    try:
        return Decimal(number) != Decimal(repr(float(number)))
    except InvalidOperation:  # an exponent beyond even a `Decimal`
        return True


def _may_be(schema: _Schema, type_: str) -> bool:
    return DECIMAL not in schema and type_ in schema.get("type", type_)


def _holds_members(schema: _Schema) -> bool:
    return schema.get("type") not in ("number", "string", "integer")


def _may_hold(schema: _Schema, value: Any) -> bool:
    listed = [schema["const"]] if "const" in schema else schema.get("enum")
    return listed is None or (float(value.text) if isinstance(value, _Float) else value) in listed


def _item(array: _Schema, index: int) -> Any:
    prefix = array.get("prefixItems", ())
    return prefix[index] if index < len(prefix) else array.get("items", True)


def _member(schema: _Schema, key: str) -> Any:
    if key in schema.get("properties", ()):
        return schema["properties"][key]
    # Pydantic writes one pattern, for all the keys of a dict.
    return next(iter(schema.get("patternProperties", {}).values()), None) or schema.get(
        "additionalProperties", True
    )


def _has_mark(schema: Any) -> bool:
    if isinstance(schema, dict):
        return DECIMAL in schema or any(map(_has_mark, schema.values()))
    return isinstance(schema, list) and any(map(_has_mark, schema))
