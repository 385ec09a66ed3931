"""What a protocol's fields are annotated with, besides `ToolCall`.

They say where a part of the turn begins and ends. What is inside comes from the field's type.
"""

from dataclasses import KW_ONLY, dataclass
from typing import Any

from pydantic import BaseModel, ConfigDict

from agentgrammar.checks import check_count
from agentgrammar.errors import UserError


@dataclass(frozen=True, slots=True)
class Think:
    """Marks a `str` as the model's thinking, between the markers of its dialect.

    When `max_tokens` are spent, the character is finished and the thinking is closed.
    """

    max_tokens: int | None = None

    def __post_init__(self) -> None:
        check_count("max_tokens", self.max_tokens, least=0)


@dataclass(frozen=True, slots=True)
class Tag:
    """Puts a field between `begin` and `end`. With no `end` it runs up to whatever follows it.

    `max_tokens` is for free text. When they are spent, the character is finished and `end` forced.
    """

    begin: str
    end: str
    _: KW_ONLY
    max_tokens: int | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.begin, str) and isinstance(self.end, str)):
            raise UserError(f"Tag takes two strings, not {self.begin!r} and {self.end!r}")
        check_count("max_tokens", self.max_tokens, least=0)


class Answer(BaseModel):
    """In a protocol, stands for the agent's `output_type`. In a turn, holds the answer."""

    # Building a schema would slow the import.
    model_config = ConfigDict(frozen=True, defer_build=True)

    value: Any
