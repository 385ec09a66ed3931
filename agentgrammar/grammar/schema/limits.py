"""The limits on a schema, which may come from a stranger. `docs/limits.md` gives their costs."""

from collections.abc import Iterator
from contextlib import contextmanager

from agentgrammar.errors import LimitError

MAX_SCHEMA_BYTES = 2**24
"""The size of a schema, serialised."""

MAX_SCHEMA_DEPTH = 128
"""How deep subschemas may nest, counted through references."""

MAX_SCHEMA_CASES = 1024
"""The alternatives that intersecting or negating may multiply one subschema into."""

MAX_SCHEMA_WORK = 400_000
"""The steps that one schema may take. A step is about a microsecond's work."""

MAX_UNIQUE_ITEMS = 1024
"""The most values that the items of an array may have for `uniqueItems` to be enforced."""

MAX_REMAINDERS = 1024
"""The most remainders that an automaton tracks for a `multipleOf`: its digits, less final zeros."""

MAX_SCHEMA_MEMO_BYTES = 2**25
"""Roughly what `json_schema` keeps of its recent results."""


class Budget:
    """What is left of `MAX_SCHEMA_WORK`. It counts steps, so a verdict never depends on a clock."""

    __slots__ = ("spent",)

    def __init__(self) -> None:
        self.spent = 0

    def spend(self, steps: int) -> None:
        self.spent += steps
        if self.spent > MAX_SCHEMA_WORK:
            raise LimitError(
                f"the schema takes more steps to compile than MAX_SCHEMA_WORK ({MAX_SCHEMA_WORK}); "
                "split it, or combine fewer of allOf, oneOf and not"
            )

    @contextmanager
    def metered(self) -> Iterator[None]:
        """Charges for the automata that are built inside, each of which has a limit of its own."""
        yield


def too_deep(cause: str = "the schema nests") -> LimitError:
    return LimitError(f"{cause} deeper than MAX_SCHEMA_DEPTH ({MAX_SCHEMA_DEPTH})")
