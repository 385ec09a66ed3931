"""Reads how far a turn has got: which calls it has begun, and the values that they hold.

It only looks for names and keys, and may be misled. The matcher checks what is drafted from it.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property, partial
from typing import Any, Final, NamedTuple

from agentgrammar.dialects.placeholders import split
from agentgrammar.messages import AssistantMessage
from agentgrammar.models.local.drafting.outline import Entry, Field, Outline
from agentgrammar.models.sampling import Hints

_MOST_EARLIER_CALLS: Final = 8
_LONGEST_EARLIER_CALL: Final = 2**11


class BegunCall(NamedTuple):
    """An answer in JSON counts as a call with no name."""

    name: str
    outline: Outline
    text: str
    entries: list[Entry]

    def values(self) -> Iterator[tuple[Field, str]]:
        """Those that are finished."""
        following = [*(entry.field for entry in self.entries[1:]), None]
        for (field, text), after in zip(self.entries, following, strict=False):
            closer = self.outline.bridge(field, after) or self.outline.bridge(field, None)
            value, is_closed, _ = text.partition(closer or "\n")
            items = self.outline.items(field, value)
            yield from ((field, item) for item in (items if is_closed else items[:-1]))


class Progress:
    def __init__(self, hints: Hints) -> None:
        self._format, self._messages = hints.calls, hints.chat.messages
        self._schemas = {tool["name"]: tool["parameters"] for tool in hints.chat.tools}
        self._outlines: dict[str, Outline] = {}
        write = partial(json.dumps, ensure_ascii=False)
        self.answers: Final = [BegunCall("", Outline(one, write), "", []) for one in hints.answers]
        """As they are before anything is written."""
        pieces = split(self._format.call)
        at = pieces.index("name", 1)
        before, after = re.escape(pieces[at - 1]), re.escape(pieces[at + 1][:1])
        self._names = re.compile(rf"{before}([\w.:/-]+){after}")

    def calls(self, written: str) -> list[BegunCall]:
        """Those in a turn's text, or else its answer."""
        names = [found for found in self._names.finditer(written) if found[1] in self._schemas]
        ends = [*(found.start() for found in names[1:]), len(written)]
        calls = []
        for found, end in zip(names, ends, strict=False):
            name, text = found[1], written[found.start() : end]
            outline, head = self.call_to(name).outline, self._write(name, "\0").index("\0")
            calls.append(BegunCall(name, outline, text, outline.entries(text[head:])))
        answers = (one._replace(entries=one.outline.entries(written)) for one in self.answers)
        return calls or [answer for answer in answers if answer.entries][-1:]

    def call_to(self, name: str) -> BegunCall:
        """As it is before anything is written."""
        if name not in self._outlines:
            self._outlines[name] = Outline(self._schemas[name], partial(self._write, name))
        return BegunCall(name, self._outlines[name], "", [])

    @cached_property
    def earlier(self) -> list[BegunCall]:
        """The latest calls of earlier turns."""
        replies = (one for one in self._messages if isinstance(one, AssistantMessage))
        calls = [call for reply in replies for call in reply.tool_calls][-_MOST_EARLIER_CALLS:]
        found = []
        for call in (call for call in calls if len(call.arguments) <= _LONGEST_EARLIER_CALL):
            with suppress(ValueError, TypeError, AttributeError):  # a history may hold anything
                found += self.calls(self._write(call.tool_name, json.loads(call.arguments)))
        return found

    def _write(self, name: str, arguments: Any) -> str:
        """One call, without what comes before the first of a turn and after the last."""
        text = self._format.write([(name, arguments)])
        return text.removeprefix(self._format.begin).removesuffix(self._format.end)
