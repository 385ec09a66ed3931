"""`Nearest`: a field's way to opt in to an allowed value where the model means another."""

from dataclasses import dataclass

from pydantic import GetJsonSchemaHandler
from pydantic.json_schema import JsonSchemaValue
from pydantic_core import CoreSchema

from agentgrammar.grammar.schema.loosening import NEAREST


@dataclass(frozen=True, slots=True)
class Nearest:
    """In `Annotated[T, Nearest()]`, a forbidden value becomes an allowed one, and is marked.

    A number is clamped and rounded. A string or a list is cut or bent by the grammar, and a closed
    set gives the member that the model likes best. It holds for all that is inside `T` too.
    """

    def __get_pydantic_json_schema__(
        self, schema: CoreSchema, handler: GetJsonSchemaHandler
    ) -> JsonSchemaValue:
        return {**handler(schema), NEAREST: True}
