"""The labels in the grammar of calls, outermost first."""

from typing import Final

CALLS: Final = "calls"
"""Around one call or several, with all their markers. The other labels occur only inside it."""
CALL: Final = "call:"
"""Followed by the tool's name, and opens after it, so that the parser follows one labelling
however many tools there are. The call is complete when this span ends."""
ARGUMENTS: Final = "arguments"
