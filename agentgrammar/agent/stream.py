"""The handle on a run that is being streamed.

The run advances only while it is iterated. Under `async with`, leaving the block ends the run and
waits for its tools to stop. After a bare `async for`, that happens once the stream is dropped.
"""

from typing import Generic, Self

from agentgrammar.agent.run import Run
from agentgrammar.events import Output_co, Progress, RunEnd
from agentgrammar.messages import Message


class RunStream(Generic[Output_co]):
    """The events of one run."""

    def __init__(self, run: Run) -> None:
        self._transcript = run.transcript
        self._events = run.events()

    def all_messages(self) -> list[Message]:
        """The conversation so far, during the run or after it, however it ended.

        Each complete call has a result, with the outcome `interrupted` where none is known.
        """
        return self._transcript.all_messages()

    def new_messages(self) -> list[Message]:
        """What this run has added so far, from its prompt on."""
        return self._transcript.new_messages()

    async def aclose(self) -> None:
        """End the run."""
        await self._events.aclose()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Progress | RunEnd[Output_co]:
        return await anext(self._events)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()
