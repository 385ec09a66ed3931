"""The limits on a structural tag, which may come from a stranger."""

from typing import Final

from agentgrammar.errors import LimitError
from agentgrammar.grammar.schema.limits import Fuel

MAX_STRUCTURAL_TAG_LENGTH: Final = 2**24
"""The size of a structural tag that is given as JSON text."""

MAX_STRUCTURAL_TAG_WORK: Final = 500_000
"""The steps for all of its formats, schemas and patterns together, each about a microsecond's."""

MAX_FORMAT_DEPTH: Final = 64

CHARACTERS_PER_STEP: Final = 8
"""Reading text is quicker than that, but the engine needs memory for each character."""


class TagFuel(Fuel):
    __slots__ = ()

    def __init__(self) -> None:
        super().__init__(MAX_STRUCTURAL_TAG_WORK)

    def exceeded(self) -> LimitError:
        return LimitError(
            "the formats, schemas and patterns of the structural tag together take more steps "
            f"than MAX_STRUCTURAL_TAG_WORK ({MAX_STRUCTURAL_TAG_WORK})"
        )


def too_deep() -> LimitError:
    return LimitError(f"the structural tag nests deeper than MAX_FORMAT_DEPTH ({MAX_FORMAT_DEPTH})")
