"""Calls users' functions, sync or async, from the event loop.

A sync function runs on a thread, so that it can't stall other calls or other runs.
"""

import asyncio
import inspect
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextvars import copy_context
from functools import partial
from typing import Any, Final, TypeVar

from agentgrammar.context import RunContext
from agentgrammar.errors import AgentRunError, UserError

T = TypeVar("T")

CALL_THREAD: Final = "agentgrammar-call"
"""How the name of each thread that runs a user's function starts."""


async def call(function: Callable[[], Any]) -> Any:
    """The result of a function that may be sync or async."""
    try:
        result = function() if inspect.iscoroutinefunction(function) else await in_thread(function)
        return await result if inspect.isawaitable(result) else result
    except SystemExit as error:
        # As argparse raises on bad arguments. It would stop the loop, and every other run with it.
        raise RuntimeError(f"it tried to exit the process, with {error.code!r}") from error


async def in_thread(function: Callable[[], T]) -> T:
    """Call `function` on a thread of its own. If this is cancelled, the thread runs to its end.

    In the loop's shared pool, a call's timeout would run while it queued, a few stuck tools would
    starve the rest, and closing the loop would wait for them.
    """
    thread = ThreadPoolExecutor(1, thread_name_prefix=CALL_THREAD)
    try:
        outcome = thread.submit(copy_context().run, function)
        # Not `outcome` itself, since asyncio can't carry every exception across: it hangs on a
        # `StopIteration`, and swaps a `TimeoutError` for one with no traceback.
        await asyncio.wrap_future(thread.submit(wait, [outcome]))
    finally:
        thread.shutdown(wait=False)
    return outcome.result()


async def evaluate(option: Any, context: RunContext[Any], culprit: str) -> Any:
    """The value of an option that may be a function of the context.

    If that function raises, the run ends as it does for a tool, and keeps its messages.
    """
    if not callable(option):
        return option
    try:
        return await call(partial(option, context))
    except UserError:
        raise
    except Exception as error:
        raise failure(culprit, error) from error


def failure(culprit: str, error: BaseException) -> AgentRunError:
    """The error that ends a run in which users' code raised `error`."""
    ended = AgentRunError(f"{culprit} failed with {type(error).__name__}: {error}")
    ended.__cause__ = error
    return ended
