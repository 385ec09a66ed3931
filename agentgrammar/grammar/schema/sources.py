"""Gets a schema from the other things that `json_schema` takes: JSON text, and Python types."""

import json
from typing import Any

from agentgrammar.errors import GrammarError, LimitError
from agentgrammar.grammar.schema.limits import MAX_SCHEMA_BYTES, TrustedEnum
from agentgrammar.grammar.schema.resolve import Raw


def schema_of(source: object) -> Raw | bool:
    if isinstance(source, str | bytes):
        source = _parsed(source)
        if not isinstance(source, dict | bool):
            raise GrammarError("a schema must be a JSON object or a boolean")
    return source if isinstance(source, dict | bool) else _of_type(source)


def _parsed(text: str | bytes) -> object:
    if len(text) > MAX_SCHEMA_BYTES:
        raise LimitError(f"the schema is larger than MAX_SCHEMA_BYTES ({MAX_SCHEMA_BYTES})")
    try:
        return json.loads(text.removeprefix("\ufeff") if isinstance(text, str) else text)
    except ValueError as error:
        raise GrammarError(f"the schema isn't valid JSON: {error}") from None


def _of_type(annotation: Any) -> Raw:
    # Imported here, so that those who bring their own schemas never wait for it.
    from pydantic import PydanticUndefinedAnnotation, PydanticUserError, TypeAdapter

    from agentgrammar.grammar.schema.typed import EnforcedSchema

    problem = "json_schema() takes a schema or a type that Pydantic can describe"
    if isinstance(annotation, int | float | list | tuple | set):
        raise GrammarError(f"{problem}, not a value of type {type(annotation).__name__}")
    try:
        adapter = annotation if isinstance(annotation, TypeAdapter) else TypeAdapter(annotation)
        schema = adapter.json_schema(schema_generator=EnforcedSchema)
    except (PydanticUserError, PydanticUndefinedAnnotation) as error:
        raise GrammarError(
            f"{problem}, and {annotation!r:.80} is neither: {error.message}"
        ) from error
    _trust_enums(schema)
    return schema


def _trust_enums(value: object) -> None:
    if isinstance(value, dict):
        if isinstance(value.get("enum"), list):
            value["enum"] = TrustedEnum(value["enum"])
        value = list(value.values())
    if type(value) is list:
        for member in value:
            _trust_enums(member)
