"""Turns the spans of a turn's grammar into events. It never searches the text.

Text belongs to the innermost open span. Text directly under a call, or under no span at all, is a
marker and goes unreported, and so do the newlines with which templates frame thinking and calls.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial

from agentgrammar.errors import ModelRetry
from agentgrammar.events import (
    Event,
    OutputDelta,
    TextDelta,
    ThinkingDelta,
    ToolCall,
    ToolCallDelta,
    ToolCallStart,
)
from agentgrammar.grammar.spans import SpanEnd, SpanPiece, SpanStart, SpanText
from agentgrammar.messages import AssistantMessage, RecordedCall
from agentgrammar.protocols.output import OutputFormat
from agentgrammar.protocols.turn import Answer, Turn
from agentgrammar.protocols.turn_grammar import ARGUMENTS, CALL, OUTPUT, PROSE, THINKING
from agentgrammar.tools.invocation import failure


@dataclass(frozen=True, slots=True)
class Reading:
    turn: Turn
    answer: Answer | None
    objection: str | None


class TurnReader:
    """Reads one turn. `call_ids` supplies an id for each call."""

    def __init__(self, call_ids: Iterator[str], output: OutputFormat) -> None:
        self._format = output
        self._call_ids = call_ids
        self._open: list[str] = []
        self._thinking = _FramedText(after_marker=True)
        self._prose = _FramedText(after_marker=False)
        self._output: list[str] = []
        self._arguments: list[str] = []
        self._call = ToolCallStart("", "")
        self._calls: list[RecordedCall] = []

    @property
    def prose(self) -> str:
        return self._prose.text()

    def message(self) -> AssistantMessage:
        """The turn so far, without a call that is still being written."""
        content = self.prose + "".join(self._output)
        return AssistantMessage(content, tuple(self._calls), self._thinking.text())

    def finish(self, calls: list[ToolCall]) -> Reading:
        message = self.message()
        answer = objection = None
        if not message.tool_calls:
            try:
                answer = Answer(value=self._format.validate(message.content))
            except ModelRetry as retry:
                objection = retry.message
            except Exception as error:
                raise failure("a validator of output_type", error) from error
        turn = Turn(thinking=message.thinking, text=self.prose, calls=calls, answer=answer)
        return Reading(turn, answer, objection)

    def fields(self, labels: Iterable[str]) -> tuple[str, ...]:
        return tuple(labels)

    def read(self, piece: SpanPiece) -> Iterator[Event | RecordedCall]:
        if read := self._read(piece):
            yield read

    def _read(self, piece: SpanPiece) -> Event | RecordedCall | None:
        """What `piece` adds to the turn: an event, a complete call, or nothing."""
        match piece:
            case SpanStart(label):
                self._open.append(label)
                return self._start(label)
            case SpanText(text):
                return self._text(self._open[-1], text) if self._open and text else None
            case SpanEnd():
                return self._end(self._open.pop())

    def _start(self, label: str) -> Event | None:
        if label in (THINKING, CALL):
            self._prose.after_marker = True
        elif label.startswith(ARGUMENTS):
            self._arguments = []
            self._call = ToolCallStart(next(self._call_ids), label.removeprefix(ARGUMENTS))
            return self._call
        return None

    def _text(self, label: str, text: str) -> Event | None:
        if label == THINKING:
            return ThinkingDelta(kept) if (kept := self._thinking.add(text)) else None
        if label == PROSE:
            return TextDelta(kept) if (kept := self._prose.add(text)) else None
        if label == OUTPUT:
            return OutputDelta(text, _extend(self._output, text))
        if label.startswith(ARGUMENTS):
            return ToolCallDelta(self._call.tool_call_id, text, _extend(self._arguments, text))
        return None

    def _end(self, label: str) -> Event | RecordedCall | None:
        if label == CALL:
            arguments = "".join(self._arguments)
            call = RecordedCall(self._call.tool_call_id, self._call.tool_name, arguments)
            self._calls.append(call)
            return call
        if label == PROSE and not self._calls and (rest := self._prose.release()):
            return TextDelta(rest)
        return None


def _extend(chunks: list[str], text: str) -> partial[str]:
    """Adds `text`, and returns a way to get the text up to here once more has been added."""
    chunks.append(text)
    return partial(_join, chunks, len(chunks))


def _join(chunks: list[str], count: int) -> str:
    return "".join(chunks[:count])


class _FramedText:
    """Text less its newlines next to a marker. Trailing ones wait to see what follows them."""

    def __init__(self, *, after_marker: bool) -> None:
        self.after_marker = after_marker
        self._chunks: list[str] = []
        self._held = 0

    def add(self, text: str) -> str:
        """Returns what is now known to be part of the text."""
        body = text.rstrip("\n")
        kept = ""
        if body:
            kept = "\n" * self._held + body
            if self.after_marker and not self._chunks:
                kept = kept.lstrip("\n")
            self._chunks.append(kept)
            self._held = 0
        self._held += len(text) - len(body)
        return kept

    def release(self) -> str:
        """The newlines held back, now that no marker follows them."""
        if self.after_marker and not self._chunks:
            return ""
        self._chunks.append("\n" * self._held)
        self._held = 0
        return self._chunks[-1]

    def text(self) -> str:
        return "".join(self._chunks)
