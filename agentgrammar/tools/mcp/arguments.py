"""The parameters of a server's tool: a lenient schema, closed to keys that it doesn't list."""

from collections.abc import Callable
from typing import Any, Final

from agentgrammar.grammar.schema.keywords import IN_PLACE
from agentgrammar.tools.parameters import RawParameters

_OPENING: Final = IN_PLACE | {"additionalProperties", "patternProperties", "minProperties"}


class ServerParameters(RawParameters):
    def __init__(self, schema: dict[str, Any], function: Callable[..., Any]) -> None:
        super().__init__(_closed(schema), function, lenient=True)
        self.schema = {"type": "object", **schema}


def _closed(schema: dict[str, Any]) -> dict[str, Any]:
    """Most servers list their parameters and are silent on others, in which a model may ramble."""
    properties, required = schema.get("properties"), schema.get("required", [])
    if (
        isinstance(properties, dict)
        and isinstance(required, list)
        and all(isinstance(name, str) and name in properties for name in required)
        and _OPENING.isdisjoint(schema)
    ):
        return {**schema, "additionalProperties": False}
    return schema
