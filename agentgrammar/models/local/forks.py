"""Local models in a forked child, as in a server that warms up and then starts its workers.

A child has only the thread that forked. So a fork waits until no model is in the middle of a step,
where it may hold one of torch's locks, and the child then starts threads of its own.
"""

import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any, Final, Protocol, TypeVar, TypeVarTuple
from weakref import WeakSet

# Its hook must be registered first, which runs it last: a step needs the engine's locks to end.
import agentgrammar.engine.forks  # noqa: F401
from agentgrammar.models.local.openmp import dismiss_workers

_Arguments = TypeVarTuple("_Arguments")
_Result = TypeVar("_Result")


class Threaded(Protocol):
    def pause(self, held: ExitStack) -> None:
        """Stops between two steps, until `held` is closed."""

    def restart_in_child(self) -> None: ...


_watched: Final[WeakSet[Threaded]] = WeakSet()
_registering: Final = threading.RLock()
_this_thread: Final = threading.local()


def watch_forks(threaded: Threaded) -> None:
    with _registering:
        _watched.add(threaded)


def survives_fork(model: Any) -> bool:
    """CUDA and the other accelerators can't be used in a child once its parent has used them."""
    return all(weight.device.type in ("cpu", "meta") for weight in model.parameters())


def call_torch(function: Callable[[*_Arguments], _Result], *arguments: *_Arguments) -> _Result:
    """Calls `function`, on a new thread if this one came through a fork, and leaves no workers.

    GNU OpenMP keeps a pool of workers for each thread. That of the thread that forked is gone, and
    its next parallel operation would wait for them for ever.
    """
    if not getattr(_this_thread, "has_forked", False):
        result = function(*arguments)
        dismiss_workers()
        return result
    with ThreadPoolExecutor(1, thread_name_prefix="agentgrammar-load") as thread:
        return thread.submit(function, *arguments).result()


def _pause_all() -> None:
    held = _this_thread.held = ExitStack()
    held.enter_context(_registering)
    for threaded in list(_watched):
        threaded.pause(held)


def _resume_all() -> None:
    _this_thread.held.close()


def _restart_all() -> None:
    _this_thread.has_forked = True
    _resume_all()
    for threaded in _watched:
        threaded.restart_in_child()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_pause_all, after_in_parent=_resume_all, after_in_child=_restart_all)
