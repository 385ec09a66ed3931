"""Validates a finished turn, and makes it an instance of its protocol.

A turn that fails validation is an instance too, which is built unchecked: what failed is left out
of a list, and is `None` anywhere else. The messages keep everything that the model wrote.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, assert_never

from pydantic import BaseModel, ValidationError

from agentgrammar.errors import ModelRetry
from agentgrammar.events import ToolCall
from agentgrammar.protocols.contents import Content
from agentgrammar.protocols.markers import Answer
from agentgrammar.protocols.parts import (
    Calls,
    Either,
    Group,
    Many,
    Output,
    Part,
    Prose,
    Section,
    Tagged,
    Thinking,
)
from agentgrammar.protocols.plain import OUTPUT, PLAIN, PROSE
from agentgrammar.protocols.reader import EventReader, Written
from agentgrammar.protocols.ready_made import Plain
from agentgrammar.tools.invocation import failure
from agentgrammar.tools.schemas import describe_errors


@dataclass(frozen=True, slots=True)
class Reading:
    turn: BaseModel
    answer: Answer | None
    """Only if the whole turn is valid."""
    objection: str
    """What is wrong with the turn, its calls aside, in words for the model."""


def read_turn(
    reader: EventReader,
    contents: Mapping[Part, Content],
    valid: Sequence[ToolCall],
    text_of: Callable[[Written], str],
) -> Reading:
    """`valid` are those of the turn's calls that passed validation.

    `text_of` gives the text of a section or the answer, or raises `ModelRetry` to object to it.
    """
    assembly = _Assembly(contents, valid, text_of)
    turn = assembly.plain(reader) if reader.root.part is PLAIN else assembly.value(reader.root)
    objection = "\n".join(assembly.objections)
    return Reading(turn, None if objection else assembly.answer, objection)


class _Assembly:
    def __init__(
        self,
        contents: Mapping[Part, Content],
        valid: Sequence[ToolCall],
        text_of: Callable[[Written], str],
    ) -> None:
        self._contents = contents
        self._text_of = text_of
        self._valid = {call.tool_call_id: call for call in valid}
        self._failures = 0
        self.objections: list[str] = []
        self.answer: Answer | None = None

    def plain(self, reader: EventReader) -> Plain:
        written = {child.part: child for child in reader.root.children}
        if OUTPUT in written and not reader.calls:
            self.value(written[OUTPUT])
        message = reader.message()
        is_prose = PROSE in written or self._contents[OUTPUT].openers is None
        return Plain(
            thinking=message.thinking,
            text=message.content if is_prose else "",
            calls=list(self._valid.values()),
            answer=self.answer,
        )

    def value(self, written: Written) -> Any:
        match part := written.part:
            case Thinking() | Prose():
                return written.text
            case Section() | Output():
                return self._read(part, written)
            case Calls():
                calls = [c for one in written.calls if (c := self._valid.get(one.tool_call_id))]
                self._failures += len(written.calls) - len(calls)
                return calls if part.is_list else next(iter(calls), None)
            case Tagged() | Either():
                # Only an optional part has no child, and optional prose is absent if it is empty.
                child = next(iter(written.children), None)
                is_blank = child and isinstance(child.part, Prose) and not child.chunks
                if child is None or (is_blank and isinstance(part, Either) and part.optional):
                    return None
                return self.value(child)
            case Many():
                before, items = self._failures, list(map(self.value, written.children))
                return items if self._failures == before else [i for i in items if i is not None]
            case Group():
                return self._instance(part, written)
        assert_never(part)

    def _read(self, part: Section | Output, written: Written) -> Any:
        culprit = "output_type" if isinstance(part, Output) else f"section {part.field!r}"
        try:
            value = self._contents[part].read(self._text_of(written))
        except ModelRetry as retry:
            self._object(retry.message if isinstance(part, Output) else f"{part.field}: {retry}")
            return None
        except Exception as error:
            raise failure(f"a validator of {culprit}", error) from error
        if isinstance(part, Output):
            value = self.answer = Answer(value=value)
        return value

    def _instance(self, group: Group, written: Written) -> BaseModel:
        before = self._failures
        found = {child.part: child for child in written.children}
        values = {n: self.value(found.get(p) or Written(p)) for n, p in group.fields.items()}
        try:
            if self._failures == before:
                return group.model.model_validate(values, by_alias=False, by_name=True)
        except ValidationError as error:
            self._object(describe_errors(error))
        except ModelRetry as retry:
            self._object(retry.message)
        except Exception as error:
            raise failure(f"a validator of {group.model.__name__}", error) from error
        return group.model.model_construct(**values)

    def _object(self, reason: str) -> None:
        self._failures += 1
        self.objections.append(reason)
