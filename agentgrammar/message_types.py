"""The kinds of message in a conversation. Users import them from `agentgrammar.messages`.

They are apart from that module, which raises errors, because errors carry messages.
"""

from dataclasses import dataclass, field
from typing import Literal

Outcome = Literal["ok", "retry", "denied", "timeout", "interrupted"]


@dataclass(frozen=True, slots=True)
class SystemMessage:
    """A system message of a conversation that came from elsewhere. Agents don't write these."""

    content: str
    role: Literal["system"] = field(default="system", kw_only=True, repr=False)


@dataclass(frozen=True, slots=True)
class UserMessage:
    """A prompt, or the reason why an answer was sent back."""

    content: str
    role: Literal["user"] = field(default="user", kw_only=True, repr=False)


@dataclass(frozen=True, slots=True)
class RecordedCall:
    """A call as the model wrote it, whether or not it passed validation."""

    tool_call_id: str
    tool_name: str
    arguments: str
    """A JSON object, kept as text so that no number is rounded."""


@dataclass(frozen=True, slots=True)
class AssistantMessage:
    """One turn of the model. `content` is its prose, or its answer as JSON."""

    content: str = ""
    tool_calls: tuple[RecordedCall, ...] = ()
    thinking: str = ""
    truncated: bool = field(default=False, kw_only=True, repr=False, compare=False)
    """Whether the turn ran out of tokens. A run with no prompt takes such a turn again."""
    role: Literal["assistant"] = field(default="assistant", kw_only=True, repr=False)


@dataclass(frozen=True, slots=True)
class ToolMessage:
    """The result of a call, as the text that the model reads."""

    tool_call_id: str
    tool_name: str
    content: str
    outcome: Outcome = "ok"
    role: Literal["tool"] = field(default="tool", kw_only=True, repr=False)


Message = SystemMessage | UserMessage | AssistantMessage | ToolMessage
