"""An agent's `output_type`: how the model is asked for it, and how it is read.

A `str` is free text. Any other type is JSON that the grammar holds to its schema.
"""

import copy
import json
from typing import Any, Self

from pydantic import PydanticUserError

from agentgrammar.errors import UserError
from agentgrammar.grammar import Grammar
from agentgrammar.tools.choices import TurnChoices
from agentgrammar.tools.schemas import TypedJson


class OutputFormat:
    def __init__(self, output_type: Any) -> None:
        try:
            self._json = None if output_type is str else TypedJson(output_type)
        except PydanticUserError as error:
            raise UserError(
                f"output_type is {output_type!r}, which Pydantic can't read from JSON"
            ) from error

    async def for_turn(self, choices: TurnChoices) -> Self:
        held = copy.copy(self)
        held._json = self._json and await self._json.for_turn(choices)
        return held

    @property
    def grammar(self) -> Grammar | None:
        """`None` for free text."""
        return self._json.grammar if self._json else None

    @property
    def instructions(self) -> str:
        if not self._json:
            return ""
        schema = json.dumps(self._json.schema, ensure_ascii=False)
        return f"Give your final answer as JSON that fits this schema:\n{schema}"

    @property
    def reminder(self) -> str:
        """What follows tool results, for a model that wasn't trained on them.

        Without it SmolLM2-360M calls again instead of answering. So it does if the schema is
        repeated here.
        """
        if not self._json:
            return "If that is enough, reply with the final answer."
        form = "a JSON object" if self._json.schema.get("type") == "object" else "JSON"
        return f"If that is enough, reply with the final answer as {form}."

    def validate(self, text: str) -> Any:
        """The answer that `text` spells. Raises `ModelRetry` with what is wrong with it."""
        return self._json.validate(text) if self._json else text
