"""Locks that a forked child can use, as in a server that warms up and then starts its workers.

A child has only the thread that forked. A lock that another thread held would never be released,
and what it guards would be half changed. So a fork first takes every lock, and both processes
release them afterwards.
"""

import os
import threading
from contextlib import ExitStack
from typing import Final
from weakref import WeakKeyDictionary

from agentgrammar.engine.jit.compiler import LLVM_LOCK

_locks: Final[WeakKeyDictionary["threading.RLock", None]] = WeakKeyDictionary()
_registering: Final = threading.RLock()
_forking: Final = threading.local()


def fork_safe_lock() -> "threading.RLock":
    """A fork takes these in the order they were made, and so must a thread that holds two."""
    lock = threading.RLock()
    with _registering:
        _locks[lock] = None
    return lock


def _take_all() -> None:
    held = _forking.held = ExitStack()
    held.enter_context(_registering)
    for lock in list(_locks):
        held.enter_context(lock)
    held.enter_context(LLVM_LOCK)  # last, since a finaliser may need it under any other


def _release_all() -> None:
    _forking.held.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_take_all, after_in_parent=_release_all, after_in_child=_release_all)
