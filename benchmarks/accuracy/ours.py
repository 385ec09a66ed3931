"""Our side: takes first turns and whole runs, many at once, and makes a `Record` of each."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Final

from tqdm import tqdm  # type: ignore[import-untyped]

from agentgrammar import Agent, AgentRunError, Message, UsageLimits
from agentgrammar.events import ToolCall, ToolResult
from agentgrammar.messages import AssistantMessage, RecordedCall, ToolMessage
from agentgrammar.turns import Turn
from benchmarks.accuracy.records import OurCall, Record
from benchmarks.accuracy.store import Store

AT_ONCE: Final = 32
"""Enough to fill a batch. With more, a run's prefix may be evicted before its next turn."""
_LIMITS: Final = UsageLimits(turns=6)

Job = tuple[str, Callable[[], Awaitable[Record]]]
"""A digest of a case, and how to run it."""
Ledger = dict[str, dict[str, Any]]
"""The arguments that tools ran with, by the id of the call. The tools write it themselves."""


async def records(store: Store[Record], jobs: Sequence[Job]) -> list[Record]:
    """Runs those that aren't saved, in order, so that cases with the same tools share a prefix."""
    missing = {key: run for key, run in jobs if key not in store.saved}
    queue = iter(missing.items())
    with tqdm(total=len(missing), desc="ours", disable=not missing) as progress:

        async def work() -> None:
            for key, run in queue:
                store.save(key, await run())
                progress.update()

        await asyncio.gather(*(work() for _ in range(AT_ONCE)))
    return [store.saved[key] for key, _ in jobs]


async def first_turn(turn: Turn) -> Record:
    """No tool runs."""
    reply = await turn.reply()
    valid = {call.tool_call_id: call for call in reply.calls}
    overruled = {one.call.tool_call_id: one.overruled for one in reply.rejected}
    calls = tuple(
        _call(call, valid.get(call.tool_call_id), overruled.get(call.tool_call_id, ()))
        for call in reply.message.tool_calls
    )
    lines = [*_lines([reply.message]), *(f"rejected: {one.reason}" for one in reply.rejected)]
    return Record(calls, "\n".join(lines), finished=reply.stop_reason != "length")


async def whole_run(
    agent: Agent[Any, Any], prompts: Sequence[str], ledger: Ledger | None = None
) -> Record:
    """A conversation with a run for each of `prompts`, up to the first that fails."""
    messages: list[Message] = []
    valid: dict[str, ToolCall] = {}
    overruled: dict[str, Sequence[Any]] = {}
    failure = []
    for prompt in prompts:
        stream = agent.stream(prompt, deps=ledger, message_history=messages, usage_limits=_LIMITS)
        try:
            async with stream:
                async for event in stream:
                    if isinstance(event, ToolCall):
                        valid[event.tool_call_id] = event
                    elif isinstance(event, ToolResult):
                        overruled[event.tool_call_id] = event.overruled
        except AgentRunError as error:
            failure = [f"{type(error).__name__}: {error}"]
        messages = stream.all_messages()
        if failure:
            break
    calls = _calls_of(messages, valid, overruled, ledger or {})
    return Record(calls, "\n".join([*_lines(messages), *failure]), finished=not failure)


def _calls_of(
    messages: Sequence[Message],
    valid: Mapping[str, ToolCall],
    overruled: Mapping[str, Sequence[Any]],
    ledger: Ledger,
) -> tuple[OurCall, ...]:
    turns = (message for message in messages if isinstance(message, AssistantMessage))
    return tuple(
        replace(
            _call(call, valid.get(call.tool_call_id), overruled.get(call.tool_call_id, ())),
            turn=number,
            received=ledger.get(call.tool_call_id),
        )
        for number, turn in enumerate(turns)
        for call in turn.tool_calls
    )


def _call(call: RecordedCall, event: ToolCall | None, overruled: Sequence[Any]) -> OurCall:
    return OurCall(
        call.tool_name,
        json.loads(call.arguments),
        accepted=event is not None,
        overruled=tuple(f"{one.path} = {one.written} ({one.rule})" for one in overruled),
        marked=bool(event and event.after_overruled),
        confidence=dict(event.confidence) if event else {},
    )


def _lines(messages: Iterable[Message]) -> Iterable[str]:
    for message in messages:
        if isinstance(message, AssistantMessage):
            if message.thinking:
                yield f"thinking: {message.thinking}"
            if message.content:
                yield f"assistant: {message.content}"
            yield from (f"call: {call.tool_name} {call.arguments}" for call in message.tool_calls)
        elif isinstance(message, ToolMessage):
            yield f"{message.outcome}: {message.content}"
        else:
            yield f"{message.role}: {message.content}"
