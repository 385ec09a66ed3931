"""What a run has spent, and what it may spend.

Limits are kept by narrowing what the model may write, so most runs answer instead of failing.
"""

from dataclasses import dataclass
from typing import Final

from agentgrammar.checks import check_count

DEFAULT_TURNS: Final = 20


@dataclass(frozen=True, slots=True)
class Usage:
    """Tokens, turns of the model, and the tool calls that it completed, valid or not."""

    input_tokens: int = 0
    output_tokens: int = 0
    turns: int = 0
    tool_calls: int = 0

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.turns + other.turns,
            self.tool_calls + other.tool_calls,
        )


@dataclass(frozen=True, slots=True)
class UsageLimits:
    """Limits on one run, with the agents that it calls as tools. `None` lifts a limit."""

    turns: int | None = DEFAULT_TURNS
    """The last allowed turn can only answer."""
    tool_calls: int | None = None
    """Once they are spent, the model can only answer."""
    total_tokens: int | None = None
    """Input and output together, over all turns."""

    def __post_init__(self) -> None:
        check_count("turns", self.turns, least=1)
        check_count("tool_calls", self.tool_calls, least=0)
        check_count("total_tokens", self.total_tokens, least=1)
