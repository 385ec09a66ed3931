"""Protocols to use as they are.

`Plain` is the default. It has a grammar of its own, since it lets prose and calls interleave.
"""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from agentgrammar.events import ToolCall
from agentgrammar.protocols.markers import Answer, Tag, Think

_CONFIG = ConfigDict(frozen=True, defer_build=True)  # building a schema would slow the import


class Plain(BaseModel):
    """Optional thinking where the dialect has it, then prose and calls, or the answer."""

    model_config = _CONFIG

    thinking: str = ""
    text: str = ""
    """The prose, or a `str` answer."""
    calls: list[ToolCall] = []
    answer: Answer | None = None


class ThinkThenAct(BaseModel):
    """Thinking in every turn, on any model, then calls or the answer."""

    model_config = _CONFIG

    thinking: Annotated[str, Think()]
    action: list[ToolCall] | Answer


class ReAct(BaseModel):
    """A line of thought, then one call or the answer, each under its label."""

    model_config = _CONFIG

    thought: Annotated[str, Tag("Thought: ", "\n", max_tokens=256)] = Field(
        description="what you know so far, and what you still need"
    )
    action: Annotated[ToolCall, Tag("Action: ", "")] | Annotated[Answer, Tag("Final Answer: ", "")]
