"""The handle on a run that is being streamed.

The run advances only while it is iterated. Under `async with`, leaving the block ends the run and
waits for its tools to stop. After a bare `async for`, that happens once the stream is dropped.
"""

import asyncio
from typing import Any, Generic, Self

from agentgrammar.agent.run import Run
from agentgrammar.events import Output_co, Progress, RunEnd
from agentgrammar.messages import Message


class RunStream(Generic[Output_co]):
    """The events of one run."""

    def __init__(self, run: Run) -> None:
        self._transcript = run.transcript
        self._events = run.events()
        self._advancing = asyncio.Lock()
        self._reader: asyncio.Task[Any] | None = None  # while it waits for an event
        self._woke_reader = False

    def all_messages(self) -> list[Message]:
        """The conversation so far, during the run or after it, however it ended.

        Each complete call has a result, with the outcome `interrupted` where none is known.
        """
        return self._transcript.all_messages()

    def new_messages(self) -> list[Message]:
        """What this run has added so far, from its prompt on."""
        return self._transcript.new_messages()

    async def aclose(self) -> None:
        """End the run. For another task that is waiting for an event, the stream just ends."""
        if self._reader and not self._reader.cancelling():
            self._woke_reader = self._reader.cancel()  # a generator can't be closed while it waits
        async with self._advancing:
            await self._events.aclose()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Progress | RunEnd[Output_co]:
        async with self._advancing:
            reader = self._reader = asyncio.current_task()
            try:
                return await anext(self._events)
            except asyncio.CancelledError:
                if reader and self._woke_reader and not reader.uncancel():
                    raise StopAsyncIteration from None
                raise
            finally:
                self._reader = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()
