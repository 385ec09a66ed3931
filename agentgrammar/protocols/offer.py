"""What the run lets one turn do, whatever its protocol would allow."""

from collections.abc import Sequence
from dataclasses import dataclass

from agentgrammar.tools import Tool


@dataclass(frozen=True, slots=True)
class Offer:
    tools: Sequence[Tool] = ()
    max_calls: int = 0
    must_call: bool = False
    must_answer: bool = False
    is_retake: bool = False
    """Whether it replaces a turn that had neither a call nor an answer."""
