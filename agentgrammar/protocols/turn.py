"""What a finished turn comes back as, in `TurnEnd.turn` and `RunResult.turns`.

Only what passed validation is here. The messages keep everything that the model wrote.
"""

from typing import Any

from pydantic import BaseModel, ConfigDict

from agentgrammar.events import ToolCall

_CONFIG = ConfigDict(frozen=True, defer_build=True)  # building a schema would slow the import


class Answer(BaseModel):
    """The agent's answer, of its `output_type`."""

    model_config = _CONFIG

    value: Any


class Turn(BaseModel):
    """One turn of the default protocol."""

    model_config = _CONFIG

    thinking: str = ""
    text: str = ""
    """The prose around the calls, or a `str` answer."""
    calls: list[ToolCall] = []
    answer: Answer | None = None
