"""Protocols: the shape of one turn of the model, as a grammar and as typed events.

A turn is optional thinking, where the dialect has it, and then calls or the answer.
"""

from agentgrammar.events import ToolCall
from agentgrammar.protocols.turn import Answer, Turn

__all__ = ["Answer", "ToolCall", "Turn"]
