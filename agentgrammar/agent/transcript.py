"""The messages of a run, which at every moment make a conversation that a model can take up.

The turn under way is part of it as far as it has got, with a result for each of its calls.
"""

from collections.abc import Iterable, Iterator
from itertools import count

from agentgrammar.agent.calls import TurnCalls
from agentgrammar.errors import UserError
from agentgrammar.messages import (
    AssistantMessage,
    Message,
    ToolMessage,
    UserMessage,
    checked_messages,
)
from agentgrammar.protocols.reader import TurnReader


class Transcript:
    def __init__(self, history: Iterable[Message], prompt: str | None) -> None:
        self.history = checked_messages(history)
        _check_results(self.history)
        if prompt is None and not (self.history and self.history[-1].role in ("user", "tool")):
            raise UserError("a run needs a prompt, or a message_history that awaits the model")
        if not isinstance(prompt, str | None):
            raise UserError(f"the prompt must be a string, not {type(prompt).__name__}")
        self._added: list[Message] = [] if prompt is None else [UserMessage(prompt)]
        self._turn: tuple[TurnReader, TurnCalls] | None = None
        self._call_ids = _unused_ids(self.history)

    def all_messages(self) -> list[Message]:
        return [*self.history, *self.new_messages()]

    def new_messages(self) -> list[Message]:
        if self._turn and self._turn[0].message() != AssistantMessage():
            return self._added + self._turn_messages()
        return list(self._added)

    def begin_turn(self, calls: TurnCalls) -> TurnReader:
        self._turn = (TurnReader(self._call_ids), calls)
        return self._turn[0]

    def end_turn(self) -> None:
        self._added += self._turn_messages()
        self._turn = None

    def add(self, message: Message) -> None:
        self._added.append(message)

    def _turn_messages(self) -> list[Message]:
        if not self._turn:
            return []
        reader, calls = self._turn
        return [reader.message(), *(call.message() for call in calls.calls)]


def _unused_ids(history: tuple[Message, ...]) -> Iterator[str]:
    """Counted and not random, so that a seeded run repeats exactly, prompts included."""
    taken = {message.tool_call_id for message in history if isinstance(message, ToolMessage)}
    return (id_ for number in count(1) if (id_ := f"call_{number}") not in taken)


def _check_results(history: tuple[Message, ...]) -> None:
    waiting: set[str] = set()
    for message in history:
        if isinstance(message, ToolMessage):
            if message.tool_call_id not in waiting:
                raise UserError(
                    f"message_history has a result for {message.tool_call_id!r} without its call"
                )
            waiting.remove(message.tool_call_id)
        elif waiting:
            break
        elif isinstance(message, AssistantMessage):
            waiting = {call.tool_call_id for call in message.tool_calls}
    if waiting:
        raise UserError(f"message_history has no result for the calls {sorted(waiting)}")
