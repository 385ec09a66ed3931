"""What each side wrote for a case, as plain values that can be saved and judged with no model."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Output:
    """What the model wrote alone."""

    text: str
    cut_off: bool = False


@dataclass(frozen=True)
class Call:
    name: str
    arguments: dict[str, Any]


@dataclass(frozen=True)
class OurCall(Call):
    accepted: bool = True
    """Whether it was let through to its tool."""
    overruled: tuple[str, ...] = ()
    """Each value that held it up, with the rule that it broke."""
    marked: bool = False
    """Whether it was marked as following an overruled call."""
    turn: int = 0
    confidence: dict[str, float] = field(default_factory=dict)
    received: dict[str, Any] | None = None
    """The arguments as the tool itself saw them, if it ran and keeps a ledger."""


@dataclass(frozen=True)
class Record:
    """A first turn of ours, or a whole run."""

    calls: tuple[OurCall, ...]
    transcript: str = ""
    finished: bool = True
    """A turn ended within its tokens, or a run with an answer."""
    state: Any = None
    """That of the tools when the run ended."""


@dataclass(frozen=True)
class Finding:
    """One case of a study, in words."""

    case: str
    verdict: str
    failed: bool
    details: str


@dataclass(frozen=True)
class Report:
    tables: str
    findings: list[Finding]
