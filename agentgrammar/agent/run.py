"""One run of an agent, as a generator of its events.

Nothing happens between two events except the calls already started, which is all the back-pressure
there is to manage. However the generator ends, it cancels those calls and waits for them.
"""

from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias, TypeVar

from opentelemetry.trace import Span

from agentgrammar.agent import tracing
from agentgrammar.agent.account import Account
from agentgrammar.agent.approval import Approver
from agentgrammar.agent.caller import Caller
from agentgrammar.agent.calls import TurnCalls
from agentgrammar.agent.checkpoints import Checkpoints
from agentgrammar.agent.transcript import Transcript
from agentgrammar.agent.turn_policy import TurnPolicy
from agentgrammar.context import RunContext
from agentgrammar.errors import AgentRunError, ApprovalRequired, OutputTruncated, UserError
from agentgrammar.events import Event, RunEnd, ToolCall, TurnEnd
from agentgrammar.messages import RecordedCall, UserMessage
from agentgrammar.models import Model
from agentgrammar.protocols import Answer
from agentgrammar.result import RunResult
from agentgrammar.settings import ModelSettings
from agentgrammar.tools.choices import TurnChoices
from agentgrammar.tools.invocation import evaluate
from agentgrammar.tools.toolbox import EnabledTool, OpenToolbox, Toolbox
from agentgrammar.turns import RejectedCall, Reply, Request, Turn
from agentgrammar.turns.reply import turn_end
from agentgrammar.turns.request import check_tool_choice
from agentgrammar.turns.turn import prepare_with
from agentgrammar.usage import Usage

Deps = TypeVar("Deps")
Instructions: TypeAlias = str | Callable[[RunContext[Deps]], str | Awaitable[str | None] | None]


@dataclass(kw_only=True)
class Run:
    get_model: Callable[[], Awaitable[Model]]
    request: Request
    """What all of the agent's requests share: the protocol and the type of the answer."""
    instructions: Instructions[Any]
    toolbox: Toolbox
    settings: ModelSettings
    policy: TurnPolicy
    account: Account
    approver: Approver
    checkpoints: Checkpoints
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

    async def prepare(self) -> Turn:
        """The run's next turn, for a caller that won't go on with the run."""
        async with aclosing(self.toolbox.open()) as tools:
            turn, _ = await self._prepare(tools, self._context())
            return turn

    async def _prepare(
        self, tools: OpenToolbox, context: RunContext[Any]
    ) -> tuple[Turn, dict[str, EnabledTool]]:
        model = await self.get_model()
        if self.toolbox.toolsets and self.settings.tool_choice and not self._turns:
            check_tool_choice(self.settings, await tools.all(), "agent")
        choices = TurnChoices(context)
        enabled = await tools.enabled(choices)
        request = self.policy.narrow(self.request, enabled, model)
        self.account.charge(Usage(turns=1))  # at once, or another run might be offered it too
        instructions = await evaluate(self.instructions, context, "the instructions function")
        if not isinstance(instructions, str | None):
            raise UserError(f"the instructions function returned {instructions!r}, not a string")
        request = replace(
            request, messages=context.messages, instructions=instructions or "", deps=self.deps
        )
        return await prepare_with(model, request, choices), enabled

    async def _turn(self, tools: OpenToolbox, span: Span) -> AsyncGenerator[Event, None]:
        context = self._context()
        turn, enabled = await self._prepare(tools, context)
        tracing.note_model(span, turn.model)
        calls = self._new_calls(enabled, context, span)
        with tracing.turn_span(span, turn) as turn_span:
            async with aclosing(self._generate(turn, calls)) as events:
                async for event in events:
                    yield event
            reply = await turn.reply()
            tracing.note_reply(turn_span, reply)

        if end := turn_end(reply):
            self._turns.append(end)
            yield end
        for call in calls.calls:
            if await calls.wait_for(call):
                yield call.event()
        if not end:
            self.policy.check_tokens(1)
            raise self._truncated(reply)
        self._conclude(turn, reply, calls)

    async def _generate(self, turn: Turn, calls: TurnCalls) -> AsyncGenerator[Event, None]:
        """The turn's events. Each valid call is started as soon as it is complete."""
        max_tokens = self.policy.output_tokens_left(len(turn.prompt.tokens))
        self.transcript.begin_turn(turn, calls)
        async with aclosing(turn.updates(max_tokens, self.account.calls_left)) as updates:
            async for update in updates:
                match update:
                    case Usage():
                        calls.check()
                        self.account.charge(update)
                        self.policy.check_tokens(0)  # an agent that is a tool may have spent them
                    case RecordedCall():
                        calls.add(update)
                    case RejectedCall():
                        calls.reject(update)
                    case ToolCall():
                        calls.start(update)
                        yield update
                    case _:
                        yield update

    def _conclude(self, turn: Turn, reply: Reply, calls: TurnCalls) -> None:
        is_idle = not (reply.answer or reply.objection or calls.calls)
        if is_idle and turn.protocol.is_plain:
            self.policy.note_prose(is_done=turn.prose_is_final)
            if not turn.prose_is_final:  # shown its guess, the model would only repeat it
                self.transcript.drop_turn()
                return
        self._end_turn(calls)
        self._answer = reply.answer
        if reply.objection:
            self.transcript.add(UserMessage(f"{reply.objection}\nFix that and reply again."))
            self.policy.note_invalid_reply(turn, reply)
        elif is_idle:
            self.transcript.add(
                UserMessage(turn.protocol.nudge(may_call=not turn.protocol.is_plain))
            )

    def _truncated(self, reply: Reply) -> OutputTruncated:
        error = OutputTruncated(
            f"turn {len(self._turns) + 1} was cut off after {reply.usage.output_tokens} tokens, "
            "by max_tokens or the end of the model's context"
        )
        error.partial, error.usage = reply.partial, self.account.usage
        return error

    async def _resume(self, tools: OpenToolbox, span: Span) -> AsyncGenerator[Event, None]:
        """Settle the calls that an earlier run deferred."""
        from agentgrammar.turns.calls import check_call, overruled_in  # they load the engine

        pending = self.transcript.take_pending(await tools.all())
        context = self._context()
        enabled = await tools.enabled(TurnChoices(context))
        calls = self._new_calls(enabled, context, span)
        self.transcript.begin_turn(None, calls)
        refused = (call for call in self.transcript.refused_calls() if call.tool_name in enabled)
        earlier = [one for c in refused for one in overruled_in(c, enabled[c.tool_name].spec)]
        self.policy.recall(earlier)
        for recorded in pending:
            calls.add(recorded)
            if recorded.tool_name not in enabled:
                reason = "The tool is no longer available, so the call did not run."
                calls.reject(RejectedCall(recorded, reason, "denied"))
                continue
            checked = check_call(recorded, enabled[recorded.tool_name].spec, earlier)
            if isinstance(checked, RejectedCall):
                calls.reject(checked)
            else:
                calls.start(checked)
                yield checked
        for call in calls.calls:
            if await calls.wait_for(call):
                yield call.event()
        self._end_turn(calls)

    def _new_calls(
        self, tools: Mapping[str, EnabledTool], context: RunContext[Any], span: Span
    ) -> TurnCalls:
        caller = Caller(self.approver, self.account)
        self._calls = TurnCalls(tools, context, caller, self.checkpoints, span)
        return self._calls

    def _end_turn(self, calls: TurnCalls) -> None:
        calls.check()  # a checkpoint may have failed after its call gave a result
        self.transcript.end_turn()
        if deferred := calls.deferred():
            raise ApprovalRequired(deferred)
        self.policy.note_calls(calls.calls)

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
            overruled=tuple(one for end in self._turns for one in end.overruled),
            withdrawn=tuple(self.policy.withdrawn),
            confidence=self._turns[-1].confidence,
            options=self._turns[-1].options,
        )
