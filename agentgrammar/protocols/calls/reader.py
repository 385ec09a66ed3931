"""Turns the spans inside `CALLS` into events and complete calls, whose arguments are JSON."""

from collections.abc import Iterator
from functools import partial

from agentgrammar.dialects import Dialect
from agentgrammar.events import ToolCallDelta, ToolCallStart
from agentgrammar.grammar.spans import SpanEnd, SpanPiece, SpanStart, SpanText
from agentgrammar.messages import RecordedCall
from agentgrammar.protocols.calls.labels import ARGUMENTS, CALL


class CallReader:
    """Reads the calls of one turn. `call_ids` supplies an id for each."""

    def __init__(self, dialect: Dialect, call_ids: Iterator[str]) -> None:
        self._encoding = dialect.calls.arguments
        self._call_ids = call_ids
        self._call = ToolCallStart("", "")
        self._chunks: list[str] = []
        self._in_arguments = False

    def read(self, piece: SpanPiece) -> ToolCallStart | ToolCallDelta | RecordedCall | None:
        """What `piece` adds. It takes every piece between the start of `CALLS` and its end."""
        match piece:
            case SpanStart(label) if label.startswith(CALL):
                self._chunks = []
                self._call = ToolCallStart(next(self._call_ids), label.removeprefix(CALL))
                return self._call
            case SpanEnd(label) if label.startswith(CALL):
                call = self._call
                return RecordedCall(call.tool_call_id, call.tool_name, "".join(self._chunks))
            case SpanStart(label) | SpanEnd(label) if label == ARGUMENTS:
                self._in_arguments = isinstance(piece, SpanStart)
            case SpanText(text) if self._in_arguments:
                return self._delta(text)
        return None

    def _delta(self, text: str) -> ToolCallDelta | None:
        if not text:
            return None
        self._chunks.append(text)
        so_far = partial(_join, self._chunks, len(self._chunks))
        return ToolCallDelta(self._call.tool_call_id, text, so_far)


def _join(chunks: list[str], count: int) -> str:
    return "".join(chunks[:count])
