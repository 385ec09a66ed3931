"""One run of an agent, as a generator of its events.

Nothing happens between two events except the calls already started, which is all the back-pressure
there is to manage. However the generator ends, it cancels those calls and waits for them.
"""

from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import aclosing
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from agentgrammar.agent import bridge
from agentgrammar.agent.calls import TurnCalls, failure
from agentgrammar.agent.rules import Offer, Rules
from agentgrammar.agent.transcript import Transcript
from agentgrammar.context import RunContext
from agentgrammar.errors import AgentRunError, ModelRetry, OutputTruncated, UserError
from agentgrammar.events import Event, RunEnd, TurnEnd
from agentgrammar.messages import RecordedCall, UserMessage
from agentgrammar.models.base import Chat, Model, Step
from agentgrammar.protocols import Answer, Turn
from agentgrammar.protocols.output import OutputFormat
from agentgrammar.protocols.reader import TurnReader
from agentgrammar.protocols.turn_grammar import turn_grammar
from agentgrammar.result import RunResult
from agentgrammar.settings import ModelSettings
from agentgrammar.tools.declaration import Tool, parameters_of
from agentgrammar.usage import Usage


@dataclass(kw_only=True)
class Run:
    get_model: Callable[[], Awaitable[Model]]
    instructions: str | Callable[[RunContext[Any]], str | Awaitable[str]]
    tools: Mapping[str, Tool]
    output: OutputFormat
    settings: ModelSettings
    rules: Rules
    deps: Any
    transcript: Transcript
    usage: Usage = field(default_factory=Usage)

    async def events(self) -> AsyncGenerator[Event, None]:
        try:
            model = await self.get_model()
            turns: list[Turn] = []
            while not turns or turns[-1].answer is None:
                messages = tuple(self.transcript.all_messages())
                context = RunContext(deps=self.deps, usage=self.usage, messages=messages)
                calls = TurnCalls(self.tools, context)
                try:
                    async with aclosing(self._turn(model, context, calls)) as events:
                        async for event in events:
                            if isinstance(event, TurnEnd):
                                turns.append(event.turn)
                            yield event
                finally:
                    # Only this outermost generator may wait as it closes. A loop that shuts down
                    # closes them all at once, and would find an inner one already running.
                    await calls.cancel()
        except AgentRunError as error:
            error.messages = self.transcript.all_messages()
            raise
        history, added = self.transcript.history, tuple(self.transcript.new_messages())
        yield RunEnd(RunResult(turns[-1].answer.value, self.usage, turns, history, added))

    async def _turn(
        self, model: Model, context: RunContext[Any], calls: TurnCalls
    ) -> AsyncGenerator[Event, None]:
        input_tokens, generation = await self._ask(model, context)
        reader = self.transcript.begin_turn(calls)
        output_tokens, finished = 0, False
        async with aclosing(generation):
            async for step in generation:
                calls.check()
                output_tokens += step.tokens
                finished = step.finished
                for read in map(reader.read, step.pieces):
                    if not isinstance(read, RecordedCall):
                        if read:
                            yield read
                    elif (call := calls.add(read)).valid:
                        yield call.valid
                        calls.start(call, call.valid.args)

        spent = Usage(input_tokens, output_tokens, 1, len(calls.calls))
        self.usage += spent
        objection = None
        if finished:
            turn, objection = self._validate(reader, calls)
            yield TurnEnd(turn, spent)
        for call in calls.calls:
            await calls.wait_for(call)
            yield call.event()
        if not finished:
            self.rules.token_budget(self.usage.total_tokens)
            raise OutputTruncated(
                f"turn {self.usage.turns} was cut off after {output_tokens} tokens, "
                "by max_tokens or the end of the model's context"
            )
        self.transcript.end_turn()
        self.rules.note_calls(calls.calls)
        if objection is not None:
            self.transcript.add(UserMessage(f"{objection}\nFix your answer and give it again."))
            self.rules.note_invalid_answer(objection)

    async def _ask(
        self, model: Model, context: RunContext[Any]
    ) -> tuple[int, AsyncGenerator[Step, None]]:
        """The length of the next turn's prompt, and its generation, which has yet to start."""
        enabled = [tool for tool in self.tools.values() if await _resolve(tool.enabled, context)]
        offer = self.rules.offer(enabled, self.usage)
        prompt = await model.encode(await self._chat(context, offer))
        budget = self.rules.token_budget(self.usage.total_tokens + len(prompt.tokens))
        grammar = turn_grammar(
            model.dialect,
            tools=offer.tools,
            must_call=offer.must_call,
            max_calls=offer.max_calls,
            output=self.output.grammar,
            thinking_tokens=self.settings.thinking_tokens,
        )
        return len(prompt.tokens), model.generate(prompt, grammar, self.settings, budget)

    async def _chat(self, context: RunContext[Any], offer: Offer) -> Chat:
        instructions = await _resolve(self.instructions, context)
        if not isinstance(instructions, str):
            raise UserError(f"the instructions function returned {instructions!r}, not a string")
        tools = [
            {"name": t.name, "description": t.description, "parameters": parameters_of(t).schema}
            for t in offer.tools
        ]
        output = self.output
        return Chat(instructions, context.messages, tools, output.instructions, output.reminder)

    def _validate(self, reader: TurnReader, calls: TurnCalls) -> tuple[Turn, str | None]:
        """The finished turn, and what is wrong with its answer."""
        message = reader.message()
        answer = objection = None
        if not message.tool_calls:
            try:
                answer = Answer(value=self.output.validate(message.content))
            except ModelRetry as retry:
                objection = retry.message
            except Exception as error:
                raise failure("a validator of output_type", error) from error
        valid = [call.valid for call in calls.calls if call.valid]
        turn = Turn(thinking=message.thinking, text=reader.prose, calls=valid, answer=answer)
        return turn, objection


async def _resolve(option: Any, context: RunContext[Any]) -> Any:
    """The value of an option that may be a function of the context."""
    return await bridge.call(partial(option, context)) if callable(option) else option
