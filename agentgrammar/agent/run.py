"""One run of an agent, as a generator of its events.

Nothing happens between two events except the calls already started, which is all the back-pressure
there is to manage. However the generator ends, it cancels those calls and waits for them.
"""

from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any

from opentelemetry.trace import Span

from agentgrammar.agent import tracing
from agentgrammar.agent.account import Account
from agentgrammar.agent.approval import Approver
from agentgrammar.agent.caller import Caller
from agentgrammar.agent.calls import TurnCalls
from agentgrammar.agent.preparation import PreparedTurn, Preparer
from agentgrammar.agent.rules import Rules, check_tool_choice
from agentgrammar.agent.transcript import Transcript
from agentgrammar.context import RunContext
from agentgrammar.errors import AgentRunError, ApprovalRequired, OutputTruncated, UserError
from agentgrammar.events import Event, RunEnd, ToolCall, TurnEnd
from agentgrammar.messages import RecordedCall, UserMessage
from agentgrammar.models.base import Model, Step
from agentgrammar.protocols import Answer
from agentgrammar.protocols.instances import Reading
from agentgrammar.protocols.reader import TurnReader
from agentgrammar.result import RunResult
from agentgrammar.settings import ModelSettings
from agentgrammar.tools import Tool
from agentgrammar.tools.choices import TurnChoices
from agentgrammar.tools.toolbox import OpenToolbox, Toolbox
from agentgrammar.usage import Usage


@dataclass(slots=True)
class _Progress:
    """How far the model has got with a turn."""

    account: Account
    usage: Usage = field(default_factory=lambda: Usage(turns=1))
    finished: bool = False
    cuts: list[str] = field(default_factory=list)

    def charge(self, spent: Usage) -> None:
        self.usage += spent
        self.account.charge(spent)

    def advance(self, step: Step) -> None:
        recounted = step.input_tokens - self.usage.input_tokens if step.input_tokens else 0
        self.charge(Usage(recounted, step.tokens))
        self.finished |= step.finished
        self.cuts += step.cuts


@dataclass(kw_only=True)
class Run:
    get_model: Callable[[], Awaitable[Model]]
    preparer: Preparer
    toolbox: Toolbox
    settings: ModelSettings
    rules: Rules
    account: Account
    approver: Approver
    deps: Any
    transcript: Transcript
    _turns: list[TurnEnd] = field(default_factory=list)
    _calls: TurnCalls | None = None
    _answer: Answer | None = None

    async def events(self) -> AsyncGenerator[Event, None]:
        tools = self.toolbox.open()
        with tracing.run_span() as span:
            try:
                while self._answer is None:
                    step = self._resume if self.transcript.pending else self._turn
                    async with aclosing(step(tools, span)) as events:
                        async for event in events:
                            yield event
            except (AgentRunError, UserError) as error:
                await self._cancel_calls()  # a tool may yet give its result as it stops
                error.messages = self.transcript.all_messages()
                raise
            finally:
                # Only this outermost generator may wait as it closes. A loop that shuts down
                # closes them all at once, and would find an inner one already running.
                tracing.note_usage(span, self.account.usage)
                async with aclosing(tools):
                    await self._cancel_calls()
        yield RunEnd(self._result(self._answer))

    async def result(self) -> RunResult[Any]:
        async with aclosing(self.events()) as events:
            [result] = [event.result async for event in events if isinstance(event, RunEnd)]
        return result

    async def first_turn(self) -> PreparedTurn:
        """What the model would be asked first. Nothing is generated."""
        async with aclosing(self.toolbox.open()) as tools:
            return await self._prepare(tools)

    async def _prepare(self, tools: OpenToolbox) -> PreparedTurn:
        model = await self.get_model()
        if self.toolbox.toolsets and self.settings.tool_choice and not self._turns:
            check_tool_choice(self.settings, await tools.all())
        choices = TurnChoices(self._context())
        offer = self.rules.offer(await tools.offer(choices))
        self.account.charge(Usage(turns=1))  # at once, or another run might be offered it too
        return await self.preparer.prepare(model, offer, choices, self.settings)

    async def _turn(self, tools: OpenToolbox, span: Span) -> AsyncGenerator[Event, None]:
        turn = await self._prepare(tools)
        tracing.note_model(span, turn.model)
        calls = self._new_calls(turn.offer.tools, turn.context, span)
        reader = turn.format.reader(self.transcript.call_ids)
        progress = _Progress(self.account)
        with tracing.turn_span(span, turn.model, self.settings, turn.chat) as turn_span:
            async with aclosing(self._generate(turn, reader, calls, progress)) as events:
                async for event in events:
                    yield event
            tracing.note_usage(turn_span, progress.usage)
            tracing.note_reply(turn_span, reader.message(), finished=progress.finished)

        spent = progress.usage
        reading = turn.format.validate(reader, calls.valid()) if progress.finished else None
        if reading:
            self._turns.append(TurnEnd(reading.turn, spent, turn.format.names(progress.cuts)))
            yield self._turns[-1]
        for call in calls.calls:
            if await calls.wait_for(call):
                yield call.event()
        if not reading:
            self.rules.check_tokens(1)
            raise OutputTruncated(
                f"turn {len(self._turns) + 1} was cut off after {spent.output_tokens} tokens, "
                "by max_tokens or the end of the model's context"
            )
        self._conclude(turn, reading, calls)

    def _conclude(self, turn: PreparedTurn, reading: Reading, calls: TurnCalls) -> None:
        is_idle = not (reading.answer or reading.objection or calls.calls)
        if is_idle and turn.format.retakes_idle_turns:
            self.transcript.drop_turn()
            self.rules.note_retake()
            return
        self._end_turn(calls)
        self._answer = reading.answer
        if reading.objection:
            self.transcript.add(UserMessage(f"{reading.objection}\nFix that and reply again."))
            self.rules.note_invalid_reply(reading.objection)
        elif is_idle:
            self.transcript.add(UserMessage(turn.format.nudge))

    async def _generate(
        self, turn: PreparedTurn, reader: TurnReader, calls: TurnCalls, progress: _Progress
    ) -> AsyncGenerator[Event, None]:
        budget = self.rules.token_budget(len(turn.prompt.tokens))
        progress.charge(Usage(input_tokens=len(turn.prompt.tokens)))
        self.transcript.begin_turn(reader, calls)
        generation = turn.model.generate(turn.prompt, turn.grammar, self.settings, budget)
        async with aclosing(generation):
            async for step in generation:
                calls.check()
                progress.advance(step)
                self.rules.check_tokens(0)  # an agent that is a tool may have spent the budget
                for read in map(reader.read, step.pieces):
                    if isinstance(read, RecordedCall):
                        read = self._start(read, turn, calls, progress)
                    if read:
                        yield read

    def _start(
        self, call: RecordedCall, turn: PreparedTurn, calls: TurnCalls, progress: _Progress
    ) -> ToolCall | None:
        # A grammar bounds each list of calls, but not their sum, nor what other runs spend.
        made = progress.usage.tool_calls
        if made == turn.offer.max_calls or not self.account.calls_left():
            calls.deny(call, f"Only {made} calls could run in this turn.")
            return None
        progress.charge(Usage(tool_calls=1))
        return calls.start(call)

    async def _resume(self, tools: OpenToolbox, span: Span) -> AsyncGenerator[Event, None]:
        """Settle the calls that an earlier run deferred."""
        pending = self.transcript.take_pending(await tools.all())
        context = self._context()
        enabled = await tools.offer(TurnChoices(context))
        calls = self._new_calls(enabled.values(), context, span)
        self.transcript.begin_turn(None, calls)
        for recorded in pending:
            if event := calls.start(recorded):
                yield event
        for call in calls.calls:
            if await calls.wait_for(call):
                yield call.event()
        self._end_turn(calls)

    def _new_calls(self, tools: Iterable[Tool], context: RunContext[Any], span: Span) -> TurnCalls:
        self._calls = TurnCalls(tools, context, Caller(self.approver, self.account), span)
        return self._calls

    def _end_turn(self, calls: TurnCalls) -> None:
        self.transcript.end_turn()
        if deferred := calls.deferred():
            raise ApprovalRequired(deferred)
        self.rules.note_calls(calls.calls)

    async def _cancel_calls(self) -> None:
        if self._calls:
            await self._calls.cancel()

    def _context(self) -> RunContext[Any]:
        messages = tuple(self.transcript.all_messages())
        return RunContext(deps=self.deps, usage=self.account.usage, messages=messages)

    def _result(self, answer: Answer) -> RunResult[Any]:
        return RunResult(
            answer.value,
            self.account.usage,
            [end.turn for end in self._turns],
            [end.cuts for end in self._turns],
            tuple(self.transcript.all_messages()),
            tuple(self.transcript.new_messages()),
        )
