"""Guesses at calls and at answers in JSON: which tool, which key next, and its value."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Final

from agentgrammar.messages import ToolMessage
from agentgrammar.models.local.drafting.guesses import Guess, going_on, scaled, with_doubt
from agentgrammar.models.local.drafting.progress import BegunCall, Progress
from agentgrammar.models.local.drafting.values import Values, stems
from agentgrammar.models.sampling import Hints

_MOST_TOOLS: Final = 6
_LEAST_WEIGHT: Final = 0.02


class CallGuesser:
    """Where its methods take `calls`, those are the turn's, and the last is the one in hand."""

    def __init__(self, hints: Hints, source: str) -> None:
        self._format, self._chat = hints.calls, hints.chat
        self._progress, self._values = Progress(hints), Values(source)

    def guesses(self, written: str) -> list[Guess]:
        """At what follows the turn's text so far. There are none in the middle of prose."""
        if not (calls := self._progress.calls(written)):
            return self._first_opening(written)
        call = calls[-1]
        field, text = call.entries[-1] if call.entries else (None, call.text)
        closing = call.outline.bridge(field, None)
        if closing in text:
            return self._next_call(calls, text.partition(closing)[2])
        return self._value(calls) if field else going_on(text, list(self._bridges(calls)))

    def _first_opening(self, written: str) -> list[Guess]:
        chance = 0.3 if isinstance(self._chat.messages[-1], ToolMessage) else 0.8
        calls = scaled(self._openings(self._format.begin, []), chance)
        answers = [guess for one in self._progress.answers for guess in self._bridges([one])]
        if not written:
            return with_doubt([*calls, *scaled(answers, 1 - chance * bool(calls))])
        for markers, openings in ((self._format.triggers, calls), ("{", answers)):
            start = max(map(written.rfind, markers), default=-1)
            if guesses := going_on(written[max(start, 0) :], openings):
                return guesses
        return []

    def _next_call(self, calls: Sequence[BegunCall], since: str) -> list[Guess]:
        """`since` is what has been written after the last call."""
        if not calls[-1].name:
            return []
        chance = (0.55 if self._values.has_spare(_used(calls)) else 0.1) * self._format.parallel
        openings = scaled(self._openings(self._format.separator, calls), chance)
        guesses = [*openings, Guess(self._format.end, 1 - chance)]
        return going_on(since, guesses) if since else guesses

    def _openings(self, before: str, calls: Sequence[BegunCall]) -> list[Guess]:
        """Up to the first value of a call to each likely tool."""
        called = {call.name for call in calls}
        return [
            Guess(before + text, weight * chance * (0.1 if name in called else 1))
            for name, weight in self._likely_tools
            for text, chance in self._bridges([*calls, self._progress.call_to(name)])
        ]

    @cached_property
    def _likely_tools(self) -> list[Guess]:
        """By the words that each one's name and description share with the conversation."""
        guesses = []
        for tool in self._chat.tools:
            words = (stems(tool["name"]), stems(tool["description"]))
            shared = sum(len(own & self._values.stems) / (len(own) + 1) for own in words)
            guesses.append(Guess(tool["name"], 200**shared))
        return sorted(guesses, key=lambda guess: -guess.weight)[:_MOST_TOOLS]

    def _value(self, calls: Sequence[BegunCall]) -> list[Guess]:
        """The rest of the value in hand, and what follows it up to the next one."""
        field, text = calls[-1].entries[-1]
        *finished, begun = calls[-1].outline.items(field, text)
        bridges = list(self._bridges(calls))
        ended = scaled(list(_begun_bridges(text, bridges)), 1)
        # What comes between two items may also be the start of what comes before the next key.
        if ended and (begun or not finished):
            return with_doubt(ended)
        earlier = [
            value for call in self._alike(calls) for own, value in call.values() if own is field
        ]
        guesses = [
            Guess(value[len(begun) :] + bridge, weight * chance)
            for value, weight in self._values.guesses(field, begun, earlier, _used(calls))
            if weight >= _LEAST_WEIGHT
            for bridge, chance in (self._bridges(calls, value) if field.is_item else bridges)
        ]
        return [*ended, *with_doubt(guesses)]

    def _bridges(self, calls: Sequence[BegunCall], value: str = "") -> Iterator[Guess]:
        """What may lie between the `value` in hand and the next one, or the end."""
        outline, written = calls[-1].outline, [entry.field for entry in calls[-1].entries]
        last, left, used = written[-1] if written else None, 1.0, _used(calls)
        usual = [entry.field for call in self._alike(calls)[-1:] for entry in call.entries]
        at = outline.fields.index(last) + 1 if last else 0
        skipped = [field for field in outline.fields[:at] if field not in written]
        item = outline.item_start(last) if last else None
        for field in (*outline.fields[at:], None, *skipped):
            if item and not (field and field.shared_steps(last) >= item.list_depth):
                chance = self._values.chance_of_more(value)
                yield Guess(outline.bridge(last, item, next_item=True), left * chance)
                item, left = None, left * (1 - chance)
            if field and (bridge := outline.bridge(last, field)):
                if all(field.required[field.shared_steps(last) :]):
                    chance = 0.95
                elif usual:
                    chance = 0.9 if field in usual else 0.1
                else:
                    chance = self._values.chance_of_use(field, used)
                chance *= 0.2 if field in skipped and not field.required[0] else 1
                yield Guess(bridge, left * chance)
                left *= 1 - chance
        yield Guess(outline.bridge(last, None), left)

    def _alike(self, calls: Sequence[BegunCall]) -> list[BegunCall]:
        """The conversation's other calls to the tool in hand."""
        others = (*self._progress.earlier, *calls[:-1])
        return [call for call in others if call.outline is calls[-1].outline]


def _used(calls: Sequence[BegunCall]) -> set[str]:
    return {value for call in calls for _, value in call.values()}


def _begun_bridges(text: str, bridges: Sequence[Guess]) -> Iterator[Guess]:
    """The rest of those that `text` ends part way through. The further in, the surer."""
    for bridge, chance in bridges:
        sizes = range(min(len(bridge) - 1, len(text)), 0, -1)
        if size := next((size for size in sizes if text.endswith(bridge[:size])), 0):
            yield Guess(bridge[size:], chance * 4 ** min(size, 16))
