"""One thread for work that no step should wait for. It exists only while there is work.

A job stays in the queue until it is done, so a forked child can take up the one that the fork
interrupted. Every job must therefore be safe to run twice.
"""

import threading
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

from agentgrammar.engine.forks import fork_safe_lock


class Background:
    def __init__(self) -> None:
        self._jobs: deque[Callable[[], None]] = deque()
        self._lock = fork_safe_lock()
        self._thread: threading.Thread | None = None
        self._failure: Exception | None = None

    def submit(self, job: Callable[..., None], *arguments: Any) -> None:
        with self._lock:
            self._jobs.append(partial(job, *arguments))
        self.resume()

    def resume(self) -> None:
        """Start the thread if there is work and no thread, as in a forked child."""
        with self._lock:
            if self._jobs and not (self._thread and self._thread.is_alive()):
                # Not a daemon: one killed inside LLVM would take the process down as it exits.
                self._thread = threading.Thread(target=self._work, name="agentgrammar-engine")
                self._thread.start()

    def wait(self) -> None:
        """Return once there is no work left, raising the first error that any of it had."""
        self.resume()
        while (thread := self._thread) is not None and thread.is_alive():
            thread.join()
        failure, self._failure = self._failure, None
        if failure is not None:
            raise failure

    def cancel(self) -> None:
        """Drop the work that hasn't started, and wait for the rest."""
        while True:
            with self._lock:
                self._jobs.clear()
                thread = self._thread
            if thread is None or not thread.is_alive():
                return
            thread.join(0.01)

    def _work(self) -> None:
        job = None
        while True:
            with self._lock:
                if not threading.main_thread().is_alive():
                    self._jobs.clear()
                if self._jobs and self._jobs[0] is job:
                    self._jobs.popleft()
                if not self._jobs:
                    self._thread = None
                    return
                job = self._jobs[0]
            try:
                job()
            except Exception as error:
                # Nothing depends on a job: a step that gets to the same place does it, or fails.
                self._failure = self._failure or error
