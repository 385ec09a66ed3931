"""What the run of an agent that is a tool takes over from the run that called it.

It travels with the call's task and not in `RunContext`, whose fields are public.
"""

from contextvars import ContextVar
from dataclasses import dataclass
from typing import Final

from agentgrammar.agent.account import Account
from agentgrammar.agent.approval import Approver


@dataclass(frozen=True, slots=True)
class Caller:
    approver: Approver
    account: Account


CALLER: Final[ContextVar[Caller | None]] = ContextVar("caller", default=None)
"""The run whose tool call the current task serves."""
