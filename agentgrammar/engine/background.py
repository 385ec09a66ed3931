"""One thread for work that no step should wait for. It exists only while there is work."""

import threading
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any


class Background:
    def __init__(self) -> None:
        self._jobs: deque[Callable[[], None]] = deque()
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._failure: Exception | None = None

    def submit(self, job: Callable[..., None], *arguments: Any) -> None:
        with self._lock:
            self._jobs.append(partial(job, *arguments))
            if self._thread is None or not self._thread.is_alive():  # as after a fork
                # Not a daemon: one killed inside LLVM would take the process down as it exits.
                self._thread = threading.Thread(target=self._work, name="agentgrammar-engine")
                self._thread.start()

    def wait(self) -> None:
        """Return once there is no work left, raising the first error that any of it had."""
        while (thread := self._thread) is not None and thread.is_alive():
            thread.join()
        failure, self._failure = self._failure, None
        if failure is not None:
            raise failure

    def cancel(self) -> None:
        """Drop the work that hasn't started, and wait for the rest."""
        while (thread := self._thread) is not None and thread.is_alive():
            with self._lock:
                self._jobs.clear()
            thread.join(0.01)

    def _work(self) -> None:
        while True:
            with self._lock:
                if not self._jobs or not threading.main_thread().is_alive():
                    self._thread = None
                    return
                job = self._jobs.popleft()
            try:
                job()
            except Exception as error:
                # Nothing depends on a job: a step that gets to the same place does it, or fails.
                self._failure = self._failure or error
