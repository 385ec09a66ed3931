"""Lays a conversation out as the messages and tools that a chat template takes.

The template gets tools, calls and results as data, as far as it can write them. Otherwise the tools
are described in the system prompt, calls are spelled in the dialect, and results come back in a
user message. Every string that didn't come from the dialect passes through `shield` on its way.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import count, groupby, takewhile
from typing import Any, Final

import pydantic_core

from agentgrammar.dialects import Dialect, JsonArguments
from agentgrammar.dialects.detection import THINKING_KEYS, Entry, Support
from agentgrammar.dialects.dialect import identity
from agentgrammar.dialects.placeholders import fill
from agentgrammar.messages import (
    AssistantMessage,
    Message,
    RecordedCall,
    SystemMessage,
    ToolMessage,
)
from agentgrammar.models.prompts.chat import Chat

Shield = Callable[[str], str]

_TOOLS_PROMPT = """\
You have access to the following tools:
<tools>
{tools}
</tools>

Call only the tool that fits the question, in exactly this format:
{example}"""

_TEXT_ONLY: Final = Support()
_MAX_INLINED: Final = 200  # references in one tool, each of which may be copied many times over
_KEYWORDS: Final = frozenset(
    {"name", "description", "parameters", "type", "properties", "required", "items", "enum"}
    | {"object", "array", "string", "number", "integer", "boolean", "null"}
)
"""Templates look these up in a tool, so they have to stay as they are."""


def lay_out(
    chat: Chat, dialect: Dialect, shield: Shield, support: Support = _TEXT_ONLY
) -> tuple[list[Entry], list[Entry]]:
    """The template's `messages` and `tools`."""
    imported = list(takewhile(lambda message: isinstance(message, SystemMessage), chat.messages))
    system = [shield(chat.instructions), *(shield(message.content) for message in imported)]
    tools = []
    if support.tools:
        shown = chat.tools if support.definitions else map(_spelled_out, chat.tools)
        tools = [{"type": "function", "function": _shielded(tool, shield)} for tool in shown]
    elif chat.tools:
        example = dialect.calls.write([("func_name", {"argument": "value"})])
        described = "\n".join(json.dumps(tool, ensure_ascii=False) for tool in chat.tools)
        system.append(_TOOLS_PROMPT.format(tools=shield(described), example=example))
    system.append(shield(chat.answer_format))

    writer = _Writer(dialect, shield, support)
    entries = writer.entries(chat.messages[len(imported) :], chat.reminder)
    if any(system):
        entries.insert(0, _entry("system", *system))
    if not support.system_role:
        entries = [{**e, "role": "user"} if e["role"] == "system" else e for e in entries]
    return _alternating(entries), tools


class _Writer:
    """Writes the messages of one conversation, in order."""

    def __init__(self, dialect: Dialect, shield: Shield, support: Support) -> None:
        self._calls = dialect.calls
        self._shield = shield
        self._support = support
        self._indices = count()
        self._ids: dict[str, str] = {}

    def entries(self, messages: Sequence[Message], reminder: str) -> list[Entry]:
        if not self._calls.parallel:
            messages = list(_one_call_each(messages))
        if self._support.results:
            return [self._as_data(message) for message in messages]
        entries = []
        for role, group in groupby(messages, key=lambda message: message.role):
            texts = [self._as_text(message) for message in group]
            if role == "tool":
                entries.append(_entry("user", "\n".join(texts), reminder))
            else:
                entries.append(_entry(role, *texts))
        return entries

    def _as_text(self, message: Message) -> str:
        shield = self._shield
        if isinstance(message, ToolMessage):
            verb = "returned" if message.outcome == "ok" else "failed"
            return shield(f"{message.tool_name} {verb}: {message.content}")
        text = shield(message.content)
        if isinstance(message, AssistantMessage) and message.tool_calls:
            # JSON stays as the model wrote it, so that its cache of the prompt still holds.
            as_text = isinstance(self._calls.arguments, JsonArguments)
            calls = [(shield(c.tool_name), self._arguments(c, as_text)) for c in message.tool_calls]
            return "\n".join(filter(None, [text, self._calls.write(calls)]))
        return text

    def _as_data(self, message: Message) -> Entry:
        shield, support = self._shield, self._support
        if isinstance(message, ToolMessage):
            id_ = self._ids.get(message.tool_call_id, message.tool_call_id)
            entry = _entry("tool", shield(message.content))
            return entry | {"tool_call_id": shield(id_), "name": shield(message.tool_name)}
        if not isinstance(message, AssistantMessage):
            return _entry(message.role, shield(message.content))
        thinking = shield(message.thinking)
        if not (support.calls and message.tool_calls):
            entry = _entry("assistant", self._as_text(message))
        else:
            entry = _entry("assistant", shield(message.content))
            entry["tool_calls"] = [self._call(call) for call in message.tool_calls]
            if thinking and entry["content"] and not support.prose_with_thinking:
                thinking, entry["content"] = f"{thinking}\n\n{entry['content']}", ""
        return entry | dict.fromkeys(THINKING_KEYS if thinking else (), thinking)

    def _call(self, call: RecordedCall) -> Entry:
        id_ = call.tool_call_id
        if form := self._calls.call_id:
            id_ = fill(form, **identity(call.tool_name, next(self._indices)))
            self._ids[call.tool_call_id] = id_
        arguments = self._arguments(call, self._support.arguments_as_text)
        function = {"name": self._shield(call.tool_name), "arguments": arguments}
        return {"id": self._shield(id_), "type": "function", "function": function}

    def _arguments(self, call: RecordedCall, as_text: bool) -> Entry | str:
        if as_text:
            return self._shield(call.arguments)
        try:
            arguments = pydantic_core.from_json(call.arguments)
        except ValueError:
            arguments = None
        if not isinstance(arguments, dict):  # nested too deep, or imported; templates need a dict
            arguments = {"arguments": call.arguments}
        shielded: Entry = _shielded(arguments, self._shield)
        return shielded


def _entry(role: str, *paragraphs: str) -> Entry:
    return {"role": role, "content": "\n\n".join(filter(None, paragraphs))}


def _alternating(entries: list[Entry]) -> list[Entry]:
    """Drops empty answers and joins user messages that touch. Many templates refuse both."""
    joined: list[Entry] = []
    for entry in entries:
        if entry["role"] == "assistant" and not (entry["content"] or "tool_calls" in entry):
            continue
        if joined and joined[-1]["role"] == entry["role"] == "user":
            entry = _entry("user", joined.pop()["content"], entry["content"])
        joined.append(entry)
    return joined


def _one_call_each(messages: Sequence[Message]) -> Iterator[Message]:
    """Puts each call of another model's turn right before its result."""
    waiting: dict[str, RecordedCall] = {}
    turn = AssistantMessage()
    for message in messages:
        if isinstance(message, AssistantMessage) and len(message.tool_calls) > 1:
            turn, waiting = message, {call.tool_call_id: call for call in message.tool_calls}
            continue
        if isinstance(message, ToolMessage) and message.tool_call_id in waiting:
            yield replace(turn, tool_calls=(waiting.pop(message.tool_call_id),))
            turn = AssistantMessage()
        yield message


def _spelled_out(tool: Entry) -> Entry:
    """For a template that rewrites a schema in its own notation, and knows only part of it.

    Each definition is copied to where it is used, unless that would recurse. The default of a
    choice becomes a string, which is all that gpt-oss can print there.
    """
    definitions = {f"#/$defs/{k}": v for k, v in tool["parameters"].get("$defs", {}).items()}
    inlined = count()

    def inline(node: Any, within: tuple[str, ...]) -> Any:
        if isinstance(node, list):
            return [inline(item, within) for item in node]
        if not isinstance(node, dict):
            return node
        reference = node.get("$ref")
        known = isinstance(reference, str) and isinstance(definitions.get(reference), dict)
        if known and reference not in within and next(inlined) < _MAX_INLINED:
            siblings = {key: value for key, value in node.items() if key != "$ref"}
            return inline(definitions[node["$ref"]] | siblings, (*within, node["$ref"]))
        is_choice = isinstance(node.get("enum", node.get("oneOf")), list)
        if is_choice and not isinstance(node.get("default", ""), str):
            node = node | {"default": json.dumps(node["default"], ensure_ascii=False)}
        return {k: v if k == "$defs" else inline(v, within) for k, v in node.items()}

    return tool | {"parameters": inline(tool["parameters"], ())}


def _shielded(value: Any, shield: Shield) -> Any:
    if isinstance(value, str):
        return value if value in _KEYWORDS else shield(value)
    if isinstance(value, dict):
        return {_shielded(key, shield): _shielded(item, shield) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_shielded(item, shield) for item in value]
    return value
