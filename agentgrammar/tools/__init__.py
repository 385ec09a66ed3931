"""Tools: Python functions as schemas that a model can be held to, and calls back into them.

Everything about a tool is checked when it is declared, so a mistake never waits for a run.
"""

from agentgrammar.tools.choices import Choices
from agentgrammar.tools.declaration import Tool, tool

__all__ = ["Choices", "Tool", "tool"]
