"""The tool calls of one turn: each is validated, started as soon as it is complete, and timed.

Calls run concurrently and are reported in the order that they were written. A failure that the
model could mend becomes a result for it to read. Any other exception ends the run.
"""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import pydantic_core

from agentgrammar.agent import bridge
from agentgrammar.context import RunContext
from agentgrammar.errors import AgentRunError, ModelRetry
from agentgrammar.events import ToolCall, ToolResult
from agentgrammar.messages import Outcome, RecordedCall, ToolMessage
from agentgrammar.tools.declaration import Tool, bind, parameters_of

_NOT_STARTED = "The run ended before this call started."
_INTERRUPTED = "The run ended before this call gave a result. It may or may not have taken effect."


@dataclass(slots=True)
class Call:
    """One call. Its result is `interrupted` until a better one is known."""

    recorded: RecordedCall
    tool: Tool
    valid: ToolCall | None = None
    outcome: Outcome = "interrupted"
    content: Any = _NOT_STARTED
    text: str = _NOT_STARTED
    """`content` as the model reads it."""
    task: asyncio.Task[None] | None = None

    def settle(self, outcome: Outcome, content: Any) -> None:
        if isinstance(content, str):
            # A file's name may hold a lone surrogate, which neither JSON nor a terminal can take.
            content = self.text = content.encode(errors="backslashreplace").decode()
        else:
            self.text = _as_text(content)
        self.outcome, self.content = outcome, content

    def event(self) -> ToolResult:
        return ToolResult(self.recorded.tool_call_id, self.tool.name, self.content, self.outcome)

    def message(self) -> ToolMessage:
        return ToolMessage(self.recorded.tool_call_id, self.tool.name, self.text, self.outcome)


class TurnCalls:
    def __init__(self, tools: Mapping[str, Tool], context: RunContext[Any]) -> None:
        self._tools = tools
        self._context = context
        self._failure: AgentRunError | None = None
        self.calls: list[Call] = []

    def add(self, recorded: RecordedCall) -> Call:
        """Validate a call that the model has just completed."""
        call = Call(recorded, self._tools[recorded.tool_name])
        self.calls.append(call)
        try:
            args = parameters_of(call.tool).validate(recorded.arguments)
        except ModelRetry as retry:
            call.settle("retry", f"{retry.message}\nFix the arguments and call again.")
        except Exception as error:
            raise failure(f"a validator of tool {call.tool.name!r}", error) from error
        else:
            call.valid = ToolCall(recorded.tool_call_id, recorded.tool_name, args)
        return call

    def start(self, call: Call, args: Any) -> None:
        call.task = asyncio.create_task(self._execute(call, args), name=f"tool {call.tool.name}")

    def check(self) -> None:
        """Raise the failure of any call, so the run needn't wait for the rest of the turn."""
        if self._failure:
            raise self._failure

    async def wait_for(self, call: Call) -> None:
        """Return when `call` has its result, unless some call fails first."""
        while call.task and not call.task.done() and not self._failure:
            await asyncio.wait(self._running(), return_when=asyncio.FIRST_COMPLETED)
        if call.outcome == "interrupted":
            raise self._failure or AgentRunError(f"tool {call.tool.name!r} was cancelled")

    async def cancel(self) -> None:
        """Stop the calls that are still running, and wait until they have."""
        if running := self._running():
            for task in running:
                task.cancel()
            await asyncio.wait(running)

    def _running(self) -> list[asyncio.Task[None]]:
        return [call.task for call in self.calls if call.task and not call.task.done()]

    async def _execute(self, call: Call, args: Any) -> None:
        call.settle("interrupted", _INTERRUPTED)
        context = replace(self._context, tool_call_id=call.recorded.tool_call_id)
        deadline = asyncio.timeout(call.tool.timeout)
        try:
            async with deadline:
                result = await bridge.call(bind(call.tool, args, context))
            call.settle("ok", result)
        except ModelRetry as retry:
            call.settle("retry", str(retry.message))
        except Exception as error:
            if isinstance(error, TimeoutError) and deadline.expired():
                call.settle("timeout", f"The call timed out after {call.tool.timeout:g} seconds.")
            else:
                self._failure = self._failure or failure(f"tool {call.tool.name!r}", error)


def _as_text(content: Any) -> str:
    try:
        return pydantic_core.to_json(content).decode()
    except pydantic_core.PydanticSerializationError as error:
        raise TypeError(
            f"its result can't be written as JSON, so return text or plain data ({error})"
        ) from error


def failure(culprit: str, error: Exception) -> AgentRunError:
    """The error that ends a run in which users' code raised `error`."""
    ended = AgentRunError(f"{culprit} failed with {type(error).__name__}: {error}")
    ended.__cause__ = error
    return ended
