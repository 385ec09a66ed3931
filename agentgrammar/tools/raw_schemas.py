"""A raw JSON Schema as what a model writes.

By default the grammar must enforce all of it. In a lenient one, each keyword is enforced by the
grammar, checked after decoding by `schema_check.py`, or refused by its path.
"""

import copy
from collections.abc import Mapping
from typing import Any

import pydantic_core

from agentgrammar.errors import LimitError, ModelRetry, UserError
from agentgrammar.grammar import json_schema
from agentgrammar.grammar.schema.limits import too_deep
from agentgrammar.tools.json_type import JsonType


class RawJson(JsonType):
    validates_all = False

    def __init__(self, schema: Mapping[str, Any], *, lenient: bool = False) -> None:
        try:
            self.schema = self.full_schema = copy.deepcopy(dict(schema))
        except RecursionError:
            raise too_deep() from None
        self.grammar = json_schema(self.schema, lenient=lenient)
        self._check = None
        if lenient and (gaps := self.grammar.unenforced):
            from agentgrammar.tools.schema_check import SchemaCheck  # slow to import

            try:
                self._check = SchemaCheck(self.schema, gaps)
            except RecursionError:  # `jsonschema` takes many frames for each level
                raise LimitError("the schema nests too deeply to be checked") from None

    def validate(self, text: str) -> Any:
        try:
            value = pydantic_core.from_json(text)
        except ValueError as error:
            raise ModelRetry(f"Validation failed:\n- {error}") from error
        if self._check and (problems := self._check.problems(value)):
            raise ModelRetry("\n- ".join(["Validation failed:", *problems]))
        return value


def object_schema(schema: Mapping[str, Any]) -> dict[str, Any]:
    """`schema` as that of a tool's arguments, which are always an object."""
    if not isinstance(schema, Mapping) or schema.get("type", "object") != "object":
        raise UserError("its parameters must be a JSON Schema of the type 'object'")
    return {"type": "object", **schema}
