"""Queues turns from any threads and event loops, and runs them in batches on one thread.

Turns join and leave between any two steps. One that waits holds no matcher and no cache. One whose
consumer lags is paused, unless others are waiting for its place: its consumer might be waiting for
one of them. The thread works only while some turn can advance, so an idle model needs no closing.

A fork waits for the step under way. The child gets new threads, and none of its parent's turns.
"""

import asyncio
import threading
from collections import OrderedDict, deque
from collections.abc import AsyncGenerator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Final
from weakref import WeakValueDictionary

from agentgrammar.errors import AgentGrammarError, ModelError, UserError
from agentgrammar.models.chunks import Chunk, Stop, TokenChunk
from agentgrammar.models.local.batch import Batcher
from agentgrammar.models.local.decoding import Decoding
from agentgrammar.models.local.device import is_out_of_memory
from agentgrammar.models.local.forks import watch_forks
from agentgrammar.models.local.openmp import dismiss_workers
from agentgrammar.models.prompts.chat import Prompt

STEPS_AHEAD: Final = 4
"""How far a turn may get ahead of its consumer. At 1, a slow wake-up would cost it a batch."""


class _Ticket:
    """A turn's link to its consumer. Each item is one step's chunks, or the error that ended it."""

    def __init__(self, start: Callable[[], Decoding]) -> None:
        self.start = start
        self.inbox: deque[Sequence[Chunk] | Exception] = deque()
        self.abandoned = False
        self._loop = asyncio.get_running_loop()
        self._arrived = asyncio.Event()

    def send(self, item: Sequence[Chunk] | Exception) -> None:
        self.inbox.append(item)
        try:
            self._loop.call_soon_threadsafe(self._arrived.set)
        except RuntimeError:  # the loop was closed under its consumer
            self.abandoned = True

    async def receive(self) -> Sequence[Chunk]:
        while not self.inbox:
            await self._arrived.wait()
            self._arrived.clear()
        item = self.inbox.popleft()
        if isinstance(item, Exception):
            raise item
        return item


class Scheduler:
    def __init__(self, batcher: Batcher, max_batch_size: int, *, survives_fork: bool) -> None:
        self._batcher = batcher
        self._max_batch_size = max_batch_size
        self._survives_fork = survives_fork
        self._closed = False
        self._lost_in_fork = False
        self._running: dict[Decoding, _Ticket] = {}  # only the thread touches it
        self._start()
        watch_forks(self)

    def _start(self) -> None:
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="agentgrammar-model")
        self._stepping = threading.RLock()
        self._prompt_thread = ThreadPoolExecutor(1, thread_name_prefix="agentgrammar-prompts")
        self._prompt_queues = WeakValueDictionary[asyncio.AbstractEventLoop, asyncio.Lock]()
        self._changed = threading.Condition()  # guards what follows, and `_closed`
        self._waiting: OrderedDict[_Ticket, None] = OrderedDict()
        self._working = False

    async def write_prompt(self, write: Callable[[], Prompt]) -> Prompt:
        """Runs queue here while a whole batch is waiting, so that they hold no prompts yet."""

        def when_needed() -> Prompt:
            with self._changed:
                self._changed.wait_for(lambda: len(self._waiting) < self._max_batch_size)
            return write()

        loop = asyncio.get_running_loop()
        # Each event loop has its own queue, since one loop may be blocked on a run in another.
        async with self._prompt_queues.setdefault(loop, asyncio.Lock()):
            self._check_usable()
            return await loop.run_in_executor(self._prompt_thread, when_needed)

    async def chunks(self, start: Callable[[], Decoding]) -> AsyncGenerator[Chunk, None]:
        ticket = _Ticket(start)
        with self._changed:
            self._check_usable()
            self._waiting[ticket] = None
        try:
            self._wake()
            while True:
                chunks = await ticket.receive()
                self._wake()
                for chunk in chunks:
                    yield chunk
                if isinstance(chunks[-1], Stop):
                    return
        finally:
            with self._changed:
                ticket.abandoned = True
                self._waiting.pop(ticket, None)
                self._changed.notify_all()
            self._wake()

    def close(self) -> None:
        """Fails every turn, and ends the threads after the step under way."""
        with self._changed:
            self._closed = True
            waiting = list(self._waiting)
            self._waiting.clear()
            self._changed.notify_all()
        self._thread.shutdown()
        self._prompt_thread.shutdown()
        for ticket in (*self._running.values(), *waiting):
            if not ticket.abandoned:
                ticket.send(_closed())
        self._running.clear()
        del self._batcher

    def pause(self, held: ExitStack) -> None:
        held.enter_context(self._changed)  # first, so that the thread can't start another step
        held.enter_context(self._stepping)

    def restart_in_child(self) -> None:
        self._lost_in_fork = not self._survives_fork  # freeing its turns would call the device
        for ticket in self._running.values():
            ticket.abandoned = True
        self._start()

    def _check_usable(self) -> None:
        if self._closed:
            raise _closed()
        if self._lost_in_fork:
            raise UserError(
                "this TransformersModel is on a GPU, which a forked process can't use; start "
                "workers with 'spawn', or fork first and load the model in each of them"
            )

    def _wake(self) -> None:
        with self._changed:
            if not (self._working or self._closed or self._lost_in_fork):
                self._thread.submit(self._work)
                self._working = True

    def _work(self) -> None:
        while True:
            with self._changed:
                left = [turn for turn, ticket in self._running.items() if ticket.abandoned]
                places = min(self._max_batch_size - len(self._running), len(self._waiting))
                joining = [self._waiting.popitem(last=False)[0] for _ in range(places)]
                others_wait = self._waiting or (self._running and self._batcher.is_crowded)
                ready = [
                    turn
                    for turn, ticket in self._running.items()
                    if others_wait or len(ticket.inbox) < STEPS_AHEAD
                ]
                if self._closed or not (left or joining or ready):
                    if not self._running:
                        dismiss_workers()
                    self._working = False
                    return
                self._changed.notify_all()
            with self._stepping:
                for turn in left:
                    self._end(turn)
                for ticket in joining:
                    self._admit(ticket)
                if not (left or joining):
                    self._step(ready)

    def _admit(self, ticket: _Ticket) -> None:
        try:
            turn, forced = self._batcher.begin(ticket.start)
        except Exception as error:
            ticket.send(_explained(error))
        else:
            self._running[turn] = ticket
            self._report(turn, forced)

    def _step(self, turns: list[Decoding]) -> None:
        try:
            outcomes = self._batcher.step(turns)
        except Exception as error:  # the device itself, which no one turn can be blamed for
            outcomes = dict.fromkeys(turns, error)
        for turn, outcome in outcomes.items():
            self._report(turn, outcome)

    def _report(self, turn: Decoding, outcome: list[TokenChunk] | Exception) -> None:
        if isinstance(outcome, Exception):
            self._batcher.release(turn, failed=True)
            self._running.pop(turn).send(_explained(outcome))
            return
        if stop := turn.stop:
            self._running[turn].send([*outcome, stop])
            self._end(turn)
        elif outcome:
            self._running[turn].send(outcome)

    def _end(self, turn: Decoding) -> None:
        del self._running[turn]
        self._batcher.release(turn)


def _explained(error: Exception) -> AgentGrammarError:
    if isinstance(error, AgentGrammarError):
        return error
    message = f"the model failed with {type(error).__name__}: {error}"
    if is_out_of_memory(error):
        message = (
            "the model ran out of memory; shorten the prompt, or lower max_batch_size or "
            f"kv_cache_bytes ({type(error).__name__}: {error})"
        )
    failure = ModelError(message)
    failure.__cause__ = error
    return failure


def _closed() -> UserError:
    return UserError("this TransformersModel has been closed")
