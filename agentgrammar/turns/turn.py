"""A turn that is ready to run, and the way from a model's chunks to events and a reply.

Nothing happens between two events, so a slow consumer slows the model.
"""

import math
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator
from contextlib import aclosing
from dataclasses import replace
from typing import Final

from agentgrammar.checks import check_type
from agentgrammar.context import RunContext
from agentgrammar.errors import ModelError, UserError
from agentgrammar.events import Progress, ToolCall
from agentgrammar.grammar import Grammar
from agentgrammar.grammar.nodes import Unenforced
from agentgrammar.grammar.spans import SpanPiece
from agentgrammar.messages import AssistantMessage, RecordedCall, ToolMessage
from agentgrammar.models import Model, Prompt, Sampling, Stop, TextChunk, TokenChunk
from agentgrammar.models.prompts.chat import Chat
from agentgrammar.protocols.compiled import BoundProtocol
from agentgrammar.tools.choices import TurnChoices
from agentgrammar.tools.spec import ToolSpec, arguments_type, spec_for_turn
from agentgrammar.turns.calls import check_call, unused_ids
from agentgrammar.turns.reply import RejectedCall, Reply, turn_end
from agentgrammar.turns.request import Request, offer_of, protocol_of
from agentgrammar.usage import Usage

Update = Progress | Usage | RecordedCall | RejectedCall
"""Besides the events: what has just been spent, and each call before and after its check."""


async def prepare(model: Model, request: Request) -> "Turn":
    """The request's turn on `model`, with its prompt and its grammar. Nothing is generated yet."""
    check_type("model", model, Model)
    check_type("request", request, Request)
    context = RunContext(deps=request.deps, messages=tuple(request.messages))
    return await prepare_with(model, request, TurnChoices(context))


async def prepare_with(model: Model, request: Request, choices: TurnChoices) -> "Turn":
    """`prepare`, for a caller that has already asked some `Choices` for their values."""
    if not request.messages:
        raise UserError("a request needs at least one message")
    tools = [await spec_for_turn(tool, choices) for tool in request.tools]
    protocol = await protocol_of(request).bind(
        model.dialect,
        offer_of(request, [tool for tool in tools if tool]),
        choices,
        thinking_tokens=request.settings.thinking_tokens,
        after_results=isinstance(request.messages[-1], ToolMessage),
    )
    shown = [
        {"name": t.name, "description": t.description, "parameters": arguments_type(t).schema}
        for t in protocol.offer.tools
    ]
    chat = Chat(
        request.instructions, request.messages, shown, protocol.instructions, protocol.reminder
    )
    return Turn(model, request, protocol, await model.encode(chat))


class Turn:
    """One turn of a model, which runs once. `prepare` makes it."""

    def __init__(
        self, model: Model, request: Request, protocol: BoundProtocol, prompt: Prompt
    ) -> None:
        self.model: Final = model
        self.request: Final = request
        self.prompt: Final = prompt
        self.protocol: Final = protocol
        self.usage = Usage(turns=1)
        """What it has spent so far."""
        self._reader = protocol.reader(unused_ids(request.messages))
        self._checked: list[ToolCall | RejectedCall] = []
        self._events: AsyncGenerator[Progress, None] | None = None
        self._reply: Reply | None = None

    @property
    def grammar(self) -> Grammar:
        return self.protocol.grammar

    @property
    def tools(self) -> list[ToolSpec]:
        """The tools that are on offer."""
        return list(self.protocol.offer.tools)

    @property
    def unenforced(self) -> dict[str, tuple[Unenforced, ...]]:
        """What is checked only after decoding, by the tool, section or answer that it is in."""
        return self.protocol.unenforced()

    def message(self) -> AssistantMessage:
        """What the model has written so far, without a call that is still being written."""
        return self._reader.message()

    def events(self) -> AsyncGenerator[Progress, None]:
        """Has the model write. Closing the generator stops it."""
        self._events = self._events or self._only_events()
        return self._events

    async def reply(self) -> Reply:
        """Runs the turn to its end, past any events that haven't been read."""
        if self._reply is None:
            async with aclosing(self.events()) as events:
                async for _ in events:
                    pass
        if self._reply is None:
            raise UserError("the turn failed or was closed before its end, so it has no reply")
        return self._reply

    async def updates(
        self, max_tokens: float = math.inf, calls_left: Callable[[], float] = lambda: math.inf
    ) -> AsyncGenerator[Update, None]:
        """Runs the turn for an agent, under the run's own limits. `TurnEnd` is left to it."""
        from agentgrammar.turns.chunk_reader import ChunkReader  # it loads the engine

        sampling = Sampling.of(self.request.settings, self.model.generation_config)
        sampling = replace(sampling, max_tokens=int(min(sampling.max_tokens, max_tokens)))
        output, stop = ChunkReader(self.grammar, self.model), None
        yield self._spend(Usage(input_tokens=len(self.prompt.tokens)))
        async with aclosing(self.model.generate(self.prompt, self.grammar, sampling)) as chunks:
            async for chunk in chunks:
                if not isinstance(chunk, TokenChunk | TextChunk):
                    stop = chunk
                    break
                tokens = chunk.tokens if isinstance(chunk, TextChunk) else 1
                yield self._spend(Usage(output_tokens=tokens))
                for update in self._read(output.read(chunk), calls_left):
                    yield update
        if not isinstance(stop, Stop):
            raise ModelError(
                f"{type(self.model).__name__}.generate() must yield TokenChunk or TextChunk and "
                f"then Stop, but it ended with {stop!r:.80}"
            )
        if stop.input_tokens:
            yield self._spend(Usage(input_tokens=stop.input_tokens - self.usage.input_tokens))
        finished = stop.reason == "stop" and output.can_stop
        for update in self._read(output.finish() if finished else (), calls_left):
            yield update
        self._reply = self._conclude(output.cuts, finished=finished)

    async def _only_events(self) -> AsyncGenerator[Progress, None]:
        async with aclosing(self.updates()) as updates:
            async for update in updates:
                if not isinstance(update, Usage | RecordedCall | RejectedCall):
                    yield update
        if end := turn_end(await self.reply()):
            yield end

    def _spend(self, spent: Usage) -> Usage:
        self.usage += spent
        return spent

    def _read(
        self, pieces: Iterable[SpanPiece], calls_left: Callable[[], float]
    ) -> Iterator[Update]:
        for read in filter(None, map(self._reader.read, pieces)):
            yield read
            if not isinstance(read, RecordedCall):
                continue
            # A grammar bounds each list of calls, but not their sum, nor what other runs spend.
            made, offer = self.usage.tool_calls, self.protocol.offer
            if made == offer.max_calls or not calls_left():
                reason = f"Only {made} calls could run in this turn."
                self._checked.append(RejectedCall(read, reason, "denied"))
            else:
                yield self._spend(Usage(tool_calls=1))
                tool = next(tool for tool in offer.tools if tool.name == read.tool_name)
                self._checked.append(check_call(read, tool))
            yield self._checked[-1]

    def _conclude(self, cuts: list[str], *, finished: bool) -> Reply:
        calls = tuple(call for call in self._checked if isinstance(call, ToolCall))
        reply = Reply(
            message=self.message(),
            usage=self.usage,
            stop_reason="length" if not finished else "tool_calls" if self._checked else "stop",
            calls=calls,
            rejected=tuple(call for call in self._checked if isinstance(call, RejectedCall)),
            cuts=self.protocol.field_names(cuts),
        )
        if not finished:
            return reply
        reading = self.protocol.validate(self._reader, calls)
        return replace(reply, turn=reading.turn, answer=reading.answer, objection=reading.objection)
