"""The messages of a run, which at every moment make a conversation that another run can take up.

The turn under way is part of it as far as it has got, with a result for each of its calls. The one
exception is a call that awaits approval: it is *pending*, which is saved as a call with no result.
"""

from collections.abc import Container, Iterable, Sequence
from itertools import groupby, takewhile

from agentgrammar.agent.calls import TurnCalls
from agentgrammar.errors import UserError
from agentgrammar.messages import (
    AssistantMessage,
    Message,
    RecordedCall,
    ToolMessage,
    UserMessage,
    checked_messages,
)
from agentgrammar.turns import Turn


class Transcript:
    def __init__(self, history: Iterable[Message] | None, prompt: str | None) -> None:
        self._history = checked_messages(() if history is None else history)
        self.pending = _pending_calls(self._history)
        """The calls that an earlier run deferred."""
        if not isinstance(prompt, str | None):
            raise UserError(f"the prompt must be a string, not {type(prompt).__name__}")
        if self.pending and prompt is not None:
            raise UserError(
                f"{_no_result(self.pending)}; to settle deferred calls, resume with no prompt"
            )
        if prompt is None and self._history and _was_cut_off(self._history[-1]):
            self._history = self._history[:-1]
        awaits_model = self._history and self._history[-1].role in ("user", "tool")
        if prompt is None and not (awaits_model or self.pending):
            raise UserError("a run needs a prompt, or a message_history that awaits the model")
        self._added: list[Message] = [] if prompt is None else [UserMessage(prompt)]
        self._turn: Turn | None = None
        self._calls: TurnCalls | None = None

    def all_messages(self) -> list[Message]:
        return _in_call_order([*self._history, *self.new_messages()])

    def new_messages(self) -> list[Message]:
        under_way = self._turn_messages()
        return self._added + ([] if under_way == [AssistantMessage()] else under_way)

    def take_pending(self, tools: Container[str]) -> list[RecordedCall]:
        pending, self.pending = self.pending, []
        if unknown := [call.tool_name for call in pending if call.tool_name not in tools]:
            raise UserError(f"message_history awaits calls to {unknown}, which this agent lacks")
        return pending

    def refused_calls(self) -> list[RecordedCall]:
        """The calls since the last prompt that went back to the model for a retry."""
        recent = list(takewhile(lambda message: message.role != "user", reversed(self._history)))
        ids = {
            m.tool_call_id for m in recent if isinstance(m, ToolMessage) and m.outcome == "retry"
        }
        turns = (message for message in recent[::-1] if isinstance(message, AssistantMessage))
        return [call for turn in turns for call in turn.tool_calls if call.tool_call_id in ids]

    def begin_turn(self, turn: Turn | None, calls: TurnCalls) -> None:
        """With no `turn`, this is the rest of the turn whose calls were pending."""
        self._turn, self._calls = turn, calls

    def end_turn(self) -> None:
        self._added += self._turn_messages(ended=True)
        self.drop_turn()

    def drop_turn(self) -> None:
        self._turn = self._calls = None

    def add(self, message: Message) -> None:
        self._added.append(message)

    def _turn_messages(self, *, ended: bool = False) -> list[Message]:
        calls = self._calls.calls if self._calls else []
        if ended or not self._turn:  # a resumed call that never started is still pending
            calls = [call for call in calls if not call.is_untouched]
        results = [call.message() for call in calls]
        return [self._turn.message(), *results] if self._turn else [*results]


def _was_cut_off(message: Message) -> bool:
    """Whether it is part of an answer, which a run that goes on with no prompt writes anew."""
    return isinstance(message, AssistantMessage) and message.truncated and not message.tool_calls


def _pending_calls(history: Sequence[Message]) -> list[RecordedCall]:
    """The calls with no result, which only the last turn may have."""
    waiting: dict[str, RecordedCall] = {}
    for message in history:
        if isinstance(message, ToolMessage):
            if not waiting.pop(message.tool_call_id, None):
                raise UserError(
                    f"message_history has a result for {message.tool_call_id!r} without its call"
                )
        elif waiting:
            raise UserError(_no_result(waiting.values()))
        elif isinstance(message, AssistantMessage):
            waiting = {call.tool_call_id: call for call in message.tool_calls}
            if len(waiting) < len(message.tool_calls):
                ids = [call.tool_call_id for call in message.tool_calls]
                raise UserError(f"message_history has a turn whose calls share an id: {ids}")
    return list(waiting.values())


def _no_result(calls: Iterable[RecordedCall]) -> str:
    return f"message_history has no result for the calls {[call.tool_call_id for call in calls]}"


def _in_call_order(messages: list[Message]) -> list[Message]:
    """A deferred call's result comes late, and many templates match results to calls by order."""
    ordered: list[Message] = []
    for are_results, group in groupby(messages, lambda message: message.role == "tool"):
        if are_results and isinstance(reply := ordered[-1], AssistantMessage):
            results = {m.tool_call_id: m for m in group if isinstance(m, ToolMessage)}
            ids = (call.tool_call_id for call in reply.tool_calls)
            ordered += [results.pop(id_) for id_ in ids if id_ in results]
        else:
            ordered += group
    return ordered
