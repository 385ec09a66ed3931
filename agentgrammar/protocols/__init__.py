"""Protocols: the shape of one turn of the model, declared as a Pydantic class.

Field order is generation order, a union is a choice, a list is a repetition, and `| None` makes a
part optional. A class is read into parts (`annotations`) and checked (`declaration`). Each turn the
parts give a grammar (`turn_grammar`) and a prompt (`description`), and the spans that come back
give events (`reader`) and an instance of the class (`instances`).
"""

from agentgrammar.events import ToolCall
from agentgrammar.protocols.declaration import protocol
from agentgrammar.protocols.markers import Answer, Tag, Think
from agentgrammar.protocols.ready_made import Plain, ReAct, ThinkThenAct

__all__ = ["Answer", "Plain", "ReAct", "Tag", "Think", "ThinkThenAct", "ToolCall", "protocol"]
