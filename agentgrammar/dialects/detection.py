"""Finds a model's dialect by what its chat template writes, never by the model's name.

A probe conversation with a call goes through the template, and the dialect is the one that spells
the call the same way. Further probes show what else the template can write, and whether its
generation prompt has already opened the thinking, or closed it.
"""

import json
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from itertools import product
from typing import Any, Final

from agentgrammar.dialects.dialect import CallFormat, Dialect, Thinking, identity
from agentgrammar.dialects.families import BY_TOOL_LIST, DIALECTS, FALLBACK
from agentgrammar.dialects.placeholders import fill

Entry = dict[str, Any]
Render = Callable[[list[Entry], list[Entry]], str | None]
"""Messages and tools to a prompt that awaits the assistant, or `None` if the template refuses."""

THINKING_KEYS: Final = ("reasoning_content", "reasoning", "thinking")
"""Where templates look for a message's thinking."""

_NAME: Final = "probe_function"
_RESULT: Final = "probe result"
_DEFINED: Final = "probe_definition"
_QUESTION: Final = {"role": "user", "content": "probe question"}
_ARGUMENTS: Final[tuple[Entry, ...]] = (
    {"city": "Paris\\Nord", "days": 2, "exact": True},  # tells the revisions of a family apart
    {"city": "Paris"},  # finds the family of an unknown revision
)
_PARAMETERS: Final = {
    "type": "object",
    "properties": {"city": {"type": "string"}, "place": {"$ref": "#/$defs/Place"}},
    "required": ["city"],
    "$defs": {"Place": {"type": "object", "properties": {_DEFINED: {"type": "string"}}}},
}
_TOOL: Final = {
    "type": "function",
    "function": {"name": _NAME, "description": "A probe.", "parameters": _PARAMETERS},
}


@dataclass(frozen=True, slots=True, kw_only=True)
class Support:
    """What a chat template writes when it is given data. The rest has to reach it as text."""

    system_role: bool = True
    tools: bool = False
    definitions: bool = True
    """Whether it shows the `$defs` of a tool's parameters."""
    calls: bool = False
    arguments_as_text: bool = False
    """Whether it needs a call's arguments as JSON text."""
    prose_with_thinking: bool = True
    """Whether a message with calls may have both."""
    results: bool = False


def fit_dialect(render: Render, chosen: Dialect | None) -> tuple[Dialect, Support]:
    """The template's dialect, or the `chosen` one, adjusted to what the template does itself."""
    probe = _Probe(render)
    found = probe.find(DIALECTS.values() if chosen is None else [chosen])
    listed = next((known for words, known in BY_TOOL_LIST.items() if words in probe.offer), None)
    dialect = found.dialect if found else chosen or listed or FALLBACK
    as_text = found is not None and found.as_text
    exchange = probe.exchange(dialect.calls.call_id, as_text, 0)
    if not (chosen or found or listed) and _NAME in probe.offer + exchange:
        warnings.warn(
            "the chat template writes tool calls in a format that agentgrammar doesn't know, so "
            f"the model is asked for the {FALLBACK.name!r} dialect, which it may follow less "
            f"well; pass dialect={FALLBACK.name!r} to accept that, or a Dialect of your own",
            stacklevel=2,
        )

    native = (found is not None or dialect is listed) and _RESULT in exchange
    system = {"role": "system", "content": "probe instructions"}
    with_prose = _exchange(dialect.calls.call_id, as_text, 0, prose="probe prose")
    support = Support(
        system_role=system["content"] in (render([system, _QUESTION], []) or ""),
        tools=native and _NAME in probe.offer,
        definitions=_DEFINED in probe.offer,
        calls=native and found is not None,
        arguments_as_text=as_text,
        prose_with_thinking=render(with_prose, [_TOOL]) is not None,
        results=native,
    )

    usual = "optional" if dialect.think_end in exchange else dialect.thinking
    first = _thinking(dialect, probe.prompt) or ("optional" if usual == "opened" else usual)
    later = _thinking(dialect, exchange) or ("optional" if first == "opened" else first)
    after_results = later if native and later != first else None
    return replace(dialect, thinking=first, thinking_after_results=after_results), support


def _thinking(dialect: Dialect, prompt: str) -> Thinking | None:
    """What the end of a prompt has decided, if anything."""
    if prompt.rstrip().endswith(dialect.think_begin.strip()):
        return "opened"
    # With channels, what closes the thinking closes any message, and so ends every prompt.
    if prompt.rstrip().endswith(dialect.think_end.strip()) and not dialect.channels:
        return "never"
    return None


@dataclass(frozen=True, slots=True)
class _Found:
    dialect: Dialect
    as_text: bool


class _Probe:
    def __init__(self, render: Render) -> None:
        self.prompt = render([_QUESTION], []) or ""
        self.offer = render([_QUESTION], [_TOOL]) or ""
        self.exchange = cache(lambda *options: render(_exchange(*options), [_TOOL]) or "")

    def find(self, dialects: Iterable[Dialect]) -> _Found | None:
        """Where one dialect's spelling is part of another's, the longer has it."""
        for as_text, detail in product((False, True), range(len(_ARGUMENTS))):
            lengths = {dialect: self._match(dialect, as_text, detail) for dialect in dialects}
            if any(lengths.values()):
                return _Found(max(lengths, key=lengths.__getitem__), as_text)
        return None

    def _match(self, dialect: Dialect, as_text: bool, detail: int) -> int:
        """The length of the probe call in `dialect` if the template writes it so, or else 0."""
        exchange = self.exchange(dialect.calls.call_id, as_text, detail)
        # Calls with no marker of their own could be the inside of a format that we don't know.
        openings = ("",) if dialect.calls.with_prose else ("|>", self.prompt.rstrip()[-8:])
        for written in _probe_calls(dialect.calls, detail):
            before, found, _ = exchange.partition(written)
            if found and before.rstrip().endswith(openings):
                return len(written)
        return 0


@lru_cache(maxsize=128)
def _probe_calls(calls: CallFormat, detail: int) -> tuple[str, ...]:
    probe = [(_NAME, _ARGUMENTS[detail])]
    return tuple(replace(calls, call=spelling).write(probe) for spelling in calls.spellings)


def _exchange(call_id: str, as_text: bool, detail: int, prose: str = "") -> list[Entry]:
    id_ = fill(call_id or "$id", **identity(_NAME, 0))
    arguments = json.dumps(_ARGUMENTS[detail]) if as_text else _ARGUMENTS[detail]
    call = {"id": id_, "type": "function", "function": {"name": _NAME, "arguments": arguments}}
    thinking = dict.fromkeys(THINKING_KEYS, "probe thinking")
    return [
        _QUESTION,
        {"role": "assistant", "content": prose, **thinking, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": id_, "name": _NAME, "content": _RESULT},
    ]
