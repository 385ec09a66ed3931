"""Asks whether a call that `requires_approval` may run.

Only `True` lets it run. A run asks about one call at a time, in the calls' order, so a callback can
be a prompt at a terminal.
"""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, Final, TypeAlias, TypeVar

from agentgrammar.context import RunContext
from agentgrammar.errors import UserError
from agentgrammar.events import ToolCall
from agentgrammar.tools.invocation import evaluate

Deps = TypeVar("Deps")


class Defer:
    """Return it from `approve` to decide later. The run then raises `ApprovalRequired`."""


Verdict: TypeAlias = bool | str | Defer | type[Defer]
Approve: TypeAlias = Callable[[ToolCall, RunContext[Deps]], Verdict | Awaitable[Verdict]]

_DENIED: Final = "The user denied this call, so it did not run."


class Approver:
    """With no `callback` there is nobody to ask, so every call is deferred."""

    def __init__(self, callback: Approve[Any] | None) -> None:
        if callback is not None and not callable(callback):
            raise UserError(f"approve must be a function of (call, ctx), not {callback!r}")
        self._callback = callback
        self._asking = asyncio.Lock()

    async def objection(self, call: ToolCall, context: RunContext[Any]) -> str | Defer | None:
        """What to tell the model instead of running `call`, or `None` if it is approved."""
        if self._callback is None:
            return Defer()
        async with self._asking:
            verdict = await evaluate(partial(self._callback, call), context, "approve")
        if verdict is True:
            return None
        if verdict is False or isinstance(verdict, str):
            return verdict or _DENIED
        if verdict is Defer or isinstance(verdict, Defer):
            return Defer()
        raise UserError(
            f"approve must return True, False, a denial message or Defer, not {verdict!r}"
        )
