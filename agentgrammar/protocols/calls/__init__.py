"""All that a protocol needs from a dialect, so that nothing else looks inside one.

`DialectSyntax` gives the grammar of each part of a turn, and `CallReader` reads the calls back.
"""

from agentgrammar.protocols.calls.labels import CALLS
from agentgrammar.protocols.calls.reader import CallReader
from agentgrammar.protocols.calls.syntax import DialectSyntax

__all__ = ["CALLS", "CallReader", "DialectSyntax"]
