"""What a request lets one turn do, whatever its protocol would allow."""

from collections.abc import Sequence
from dataclasses import dataclass

from agentgrammar.tools import ToolSpec


@dataclass(frozen=True, slots=True)
class Offer:
    tools: Sequence[ToolSpec] = ()
    max_calls: int = 0
    must_call: bool = False
    must_answer: bool = False
    allows_prose: bool = True
    """Whether a `Plain` turn with a typed answer may have prose."""
    thinking_tokens: int | None = None
    most_unordered_keys: float = 0
    """An object in a call's arguments takes its keys in any order if it has no more than this."""
    after_results: bool = False
    """Whether the prompt ends in the results of calls."""
