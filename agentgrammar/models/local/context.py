"""A turn's tokens, what the network remembers of them, and its share of one forward pass."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from agentgrammar.models.local.pool import NO_SLOTS, Slots


@dataclass(slots=True, eq=False)
class Context:
    tokens: list[int]
    """The prompt, and the output so far."""
    read: int = 0
    """How many tokens the network has read. Until it is verified, a draft counts too."""
    slots: Slots = field(default_factory=NO_SLOTS.copy)
    """Where their keys and values are in the pool."""
    state: Any = None
    """Whatever else the network remembers of them."""

    @property
    def unread(self) -> int:
        return len(self.tokens) - self.read


class Feed(NamedTuple):
    """The next `size` unread tokens of a context, and a guess at those that the model will add."""

    context: Context
    size: int
    draft: Sequence[int] = ()

    @property
    def tokens(self) -> list[int]:
        start = self.context.read
        return [*self.context.tokens[start : start + self.size], *self.draft]

    @property
    def length(self) -> int:
        return self.size + len(self.draft)


def shared_length(one: Sequence[object], other: Sequence[object]) -> int:
    """Of their longest common prefix."""
    pairs = enumerate(zip(one, other, strict=False))
    return next((at for at, (a, b) in pairs if a != b), min(len(one), len(other)))
