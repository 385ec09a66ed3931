"""Turns the spans inside `CALLS` into events and complete calls, whose arguments are JSON."""

from collections.abc import Callable, Iterator
from functools import partial

from agentgrammar.dialects import Dialect
from agentgrammar.events import ToolCallDelta, ToolCallStart
from agentgrammar.grammar.spans import SpanEnd, SpanPiece, SpanStart
from agentgrammar.messages import RecordedCall
from agentgrammar.protocols.calls.encodings import codec_for
from agentgrammar.protocols.calls.encodings.codec import Decoder
from agentgrammar.protocols.calls.labels import ARGUMENTS, CALL


class CallReader:
    """Reads the calls of one turn. `call_ids` supplies an id for each."""

    def __init__(self, dialect: Dialect, call_ids: Iterator[str]) -> None:
        self._codec = codec_for(dialect.calls.arguments)
        self._call_ids = call_ids
        self._call = ToolCallStart("", "")
        self._chunks: list[str] = []
        self._decode: Decoder | None = None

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
            case SpanStart(label) if label == ARGUMENTS:
                self._decode = self._codec.decoder()
        text = self._decode(piece) if self._decode else ""
        if isinstance(piece, SpanEnd) and piece.label == ARGUMENTS:
            self._decode = None
        return self._delta(text) if text else None

    def _delta(self, text: str) -> ToolCallDelta:
        self._chunks.append(text)
        return ToolCallDelta(self._call.tool_call_id, text, text_so_far(self._chunks))


def text_so_far(chunks: list[str]) -> Callable[[], str]:
    """Joins the present `chunks` only if asked: doing so for each delta would be quadratic."""
    return partial(_join, chunks, len(chunks))


def _join(chunks: list[str], count: int) -> str:
    return "".join(chunks[:count])
