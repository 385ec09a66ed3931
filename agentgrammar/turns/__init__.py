"""One turn of a model: a `Request` gives events and then a `Reply`. No tool is run.

An agent is a loop over this layer. `prepare` makes a request's prompt and grammar, and the `Turn`
that it returns has the model write, reads the output and validates it.
"""

from agentgrammar.turns.reply import RejectedCall, Reply
from agentgrammar.turns.request import Request
from agentgrammar.turns.turn import Turn, prepare

__all__ = ["RejectedCall", "Reply", "Request", "Turn", "prepare"]
