"""Crossings between blocking code and the event loop.

Users' sync functions run on threads so that they can't stall other runs, and `run_sync` works
whether or not its caller's thread already has a running loop.
"""

import asyncio
import inspect
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor, wait
from contextvars import copy_context
from typing import Any, TypeVar

T = TypeVar("T")


async def call(function: Callable[[], Any]) -> Any:
    """The result of a function that may be sync or async."""
    result = function() if inspect.iscoroutinefunction(function) else await in_thread(function)
    return await result if inspect.isawaitable(result) else result


async def in_thread(function: Callable[[], T]) -> T:
    """Call `function` on a thread of its own. If this is cancelled, the thread runs to its end.

    In the loop's shared pool, a call's timeout would run while it queued, a few stuck tools would
    starve the rest, and closing the loop would wait for them.
    """
    thread = ThreadPoolExecutor(1, thread_name_prefix="agentgrammar-call")
    try:
        outcome = thread.submit(copy_context().run, function)
        # Not `outcome` itself, since asyncio can't carry every exception across: it hangs on a
        # `StopIteration`, and swaps a `TimeoutError` for one with no traceback.
        await asyncio.wrap_future(thread.submit(wait, [outcome]))
    finally:
        thread.shutdown(wait=False)
    return outcome.result()


def run_blocking(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run `coroutine` on a new loop. Ctrl-C cancels it and waits for it to clean up."""
    runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
    if not _loop_is_running():
        with runner:
            return runner.run(coroutine)

    with ThreadPoolExecutor(1, thread_name_prefix="agentgrammar-run") as thread:
        loop = thread.submit(runner.get_loop).result()
        task = loop.create_task(coroutine)
        try:
            return thread.submit(loop.run_until_complete, task).result()
        finally:
            loop.call_soon_threadsafe(task.cancel)
            thread.submit(runner.close)


def _loop_is_running() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
