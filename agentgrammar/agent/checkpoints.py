"""Lets a program save a run's messages before each call starts, and again after it ends.

What was saved last then never shows a call that may have acted as one that is still to be made,
however the process dies.
"""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from typing import TypeAlias

from agentgrammar.errors import UserError
from agentgrammar.messages import Message
from agentgrammar.tools.invocation import failure

Checkpoint: TypeAlias = Callable[[list[Message]], Awaitable[object] | object]


class Checkpoints:
    def __init__(self, callback: Checkpoint | None, messages: Callable[[], list[Message]]) -> None:
        if callback is not None and not callable(callback):
            raise UserError(f"checkpoint must be a function of the messages, not {callback!r}")
        self._callback, self._messages = callback, messages
        self._saving = asyncio.Lock()  # or a slow save could overwrite a later one

    async def save(self) -> None:
        if self._callback is None:
            return
        async with self._saving:
            try:
                # Not on a thread, which would go on writing after the run was cancelled.
                if inspect.isawaitable(saving := self._callback(self._messages())):
                    await saving
            except UserError:
                raise
            except Exception as error:
                raise failure("checkpoint", error) from error
