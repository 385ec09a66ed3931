"""All that a protocol needs from a dialect, so that nothing else looks inside one.

`TurnSyntax` gives the grammar of each part of a turn, and `CallReader` reads the calls back.
"""

from agentgrammar.protocols.calls.labels import CALLS
from agentgrammar.protocols.calls.reader import CallReader
from agentgrammar.protocols.calls.syntax import TurnSyntax

__all__ = ["CALLS", "CallReader", "TurnSyntax"]
