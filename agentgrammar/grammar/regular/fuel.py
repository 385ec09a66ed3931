"""The limits on building automata, and the meter that enforces them.

Work is counted in steps, not seconds, so a grammar that builds on one machine builds on all.
"""

from contextvars import ContextVar
from typing import Final

from agentgrammar.errors import LimitError

MAX_AUTOMATON_STATES: Final = 20_000
"""The most states of one automaton before it is minimised, and the most characters and classes
that go into one, with its counts written out."""

MAX_AUTOMATON_WORK: Final = 2_000_000
"""The most steps spent on one pattern or one operation. A step is about a quarter microsecond."""

MAX_UNICODE_RANGES: Final = 30_000
"""The most ranges beyond ASCII in one automaton of a Python type's pattern, whose `\\w` alone has
800. As bytes of JSON each takes about 8 edges, and the engine would refuse more in mid-run."""


class Fuel:
    """The steps that one piece of work may still use."""

    __slots__ = ("ranges", "steps")

    def __init__(self, steps: int = MAX_AUTOMATON_WORK, ranges: int | None = None) -> None:
        self.steps = steps
        self.ranges = ranges
        """The most ranges beyond ASCII in any one automaton, if they are bounded."""
        if (opened := OPENED_FUEL.get()) is not None:
            opened.append((self, steps))

    def spend(self, steps: int) -> None:
        self.steps -= steps
        if self.steps < 0:
            raise self.exceeded()

    def exceeded(self) -> LimitError:
        return LimitError(
            "building the automaton takes more than the limit "
            f"MAX_AUTOMATON_WORK ({MAX_AUTOMATON_WORK} steps)"
        )


OPENED_FUEL: Final[ContextVar[list[tuple[Fuel, int]] | None]] = ContextVar(
    "opened_fuel", default=None
)
"""Set to a list, it collects each new `Fuel` and its size, so that a caller can bound their sum."""


def check_states(count: int) -> None:
    if count > MAX_AUTOMATON_STATES:
        raise LimitError(
            "the automaton needs more states than the limit "
            f"MAX_AUTOMATON_STATES ({MAX_AUTOMATON_STATES})"
        )
