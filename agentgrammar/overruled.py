"""The record of a value that the model meant to write, and that a constraint forbids."""

from dataclasses import dataclass
from typing import Any, Literal

Kind = Literal["number", "string", "count", "choice"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Overruled:
    tool_name: str | None
    """`None` in an answer or a section."""
    path: str
    """Such as `items.0.count`. It is empty for a whole answer, and starts with a section's name."""
    kind: Kind
    rule: str
    """Such as `must be at most 2000`."""
    written: str
    """The value as it stands in the model's output, in JSON."""
    forced: bool = False
    """Whether an allowed value was used in its place. If not, nothing was done with it."""
    nearest: tuple[str, ...] = ()
    """Of a `Choices` that shows only some values, the members that the model was then shown."""


Confidence = dict[str, float]
"""By path, the model's probability for the value there."""
Options = dict[str, dict[Any, float]]
"""By path, the probability of each member of the closed set there."""
