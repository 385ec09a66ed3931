"""What becomes of a condition that no grammar can test: it is refused, or listed if lenient.

Every keyword that goes unenforced passes through here, so none is dropped in silence.
"""

from typing import Final

from agentgrammar.errors import LimitError, UnsupportedSchemaError
from agentgrammar.grammar.nodes import Unenforced
from agentgrammar.grammar.schema.cases import Gap
from agentgrammar.grammar.schema.limits import Fuel
from agentgrammar.grammar.schema.resolve import Document


class Gaps:
    def __init__(self, document: Document, fuel: Fuel, *, lenient: bool) -> None:
        self.unenforced: Final[dict[Unenforced, None]] = {}
        self._document = document
        self._fuel = fuel
        self._lenient = lenient

    def relax(self, gap: Gap) -> None:
        """Returns only if the caller may go on without the condition."""
        paths = self._document.paths(gap.place)
        if not self._lenient:
            if gap.is_limit:
                raise LimitError(f"{paths[0]}: {gap.reason}") from None
            raise UnsupportedSchemaError(gap.reason, paths[0]) from None
        self._fuel.spend(4 * len(paths))
        self.unenforced.update(dict.fromkeys(Unenforced(path, gap.reason) for path in paths))
