"""A Python type as JSON that a model writes: a schema to show, a grammar, and validation.

The grammar is lenient. What it can't enforce, such as a validator or a set's uniqueness, Pydantic
checks afterwards, and a failure goes back to the model in words.
"""

from typing import Any, Final

from pydantic import TypeAdapter, ValidationError
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from agentgrammar.errors import ModelRetry
from agentgrammar.grammar import json_schema

MAX_REPORTED_ERRORS: Final = 10


class TypedJson:
    """The JSON form of one type."""

    def __init__(self, type_: Any) -> None:
        self._adapter = TypeAdapter[Any](type_)
        self.schema = self._adapter.json_schema(schema_generator=_ShownSchema)
        self.schema.pop("title", None)
        enforced = self._adapter.json_schema(schema_generator=_ClosedSchema)
        self.grammar = json_schema(enforced, lenient=True)

    def validate(self, text: str) -> Any:
        """The value that `text` spells. Raises `ModelRetry` with what is wrong with it."""
        try:
            return self._adapter.validate_json(text)
        except ValidationError as error:
            raise ModelRetry(_describe(error)) from error


class _ShownSchema(GenerateJsonSchema):
    """Leaves out the titles that only repeat a field's name, since a prompt pays for them."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


class _ClosedSchema(_ShownSchema):
    """Forbids the keys that Pydantic would drop. Left open, they let a model ramble on."""

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        return _closed(super().model_schema(schema))

    def dataclass_schema(self, schema: core_schema.DataclassSchema) -> JsonSchemaValue:
        return _closed(super().dataclass_schema(schema))

    def typed_dict_schema(self, schema: core_schema.TypedDictSchema) -> JsonSchemaValue:
        return _closed(super().typed_dict_schema(schema))


def _closed(schema: JsonSchemaValue) -> JsonSchemaValue:
    if "properties" in schema:
        schema.setdefault("additionalProperties", False)
    return schema


def _describe(error: ValidationError) -> str:
    problems = error.errors(include_url=False)
    lines = ["Validation failed:"]
    for problem in problems[:MAX_REPORTED_ERRORS]:
        place = ".".join(map(str, problem["loc"]))
        lines.append(f"- {place}: {problem['msg']}" if place else f"- {problem['msg']}")
    if len(problems) > MAX_REPORTED_ERRORS:
        lines.append(f"- and {len(problems) - MAX_REPORTED_ERRORS} more")
    return "\n".join(lines)
