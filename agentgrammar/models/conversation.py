"""Lays a conversation out as the messages and tools that a chat template takes.

A template that knows tools gets them as data. For any other, the tools are described in the system
prompt, calls are spelled in the dialect, and results come back in a user message.
Every string that didn't come from the dialect passes through `shield` on its way.
"""

import json
from collections.abc import Callable
from itertools import groupby, takewhile
from typing import Any

import pydantic_core

from agentgrammar.dialects import Dialect
from agentgrammar.messages import (
    AssistantMessage,
    Message,
    RecordedCall,
    SystemMessage,
    ToolMessage,
)
from agentgrammar.models.base import Chat

Shield = Callable[[str], str]
Entry = dict[str, Any]

_TOOLS_PROMPT = """\
You have access to the following tools:
<tools>
{tools}
</tools>

Call only the tool that fits the question, in exactly this format:
{example}"""


def lay_out(
    chat: Chat, dialect: Dialect, shield: Shield, *, system_role: bool = True
) -> tuple[list[Entry], list[Entry]]:
    """The template's `messages` and `tools`. With no `system_role`, the user gives instructions."""
    imported = list(takewhile(lambda message: isinstance(message, SystemMessage), chat.messages))
    messages = chat.messages[len(imported) :]
    system = [shield(chat.instructions), *(shield(message.content) for message in imported)]
    tools = []
    if dialect.native_tools:
        tools = [{"type": "function", "function": _shielded(tool, shield)} for tool in chat.tools]
        entries = [_as_data(message, shield) for message in messages]
    else:
        if chat.tools:
            example = dialect.calls.write([("func_name", '{"argument": "value"}')])
            described = "\n".join(json.dumps(tool, ensure_ascii=False) for tool in chat.tools)
            system.append(_TOOLS_PROMPT.format(tools=shield(described), example=example))
        entries = []
        for role, group in groupby(messages, key=lambda message: message.role):
            texts = [_as_text(message, dialect, shield) for message in group]
            if role == "tool":
                entries.append(_entry("user", "\n".join(texts), chat.reminder))
            else:
                entries.append(_entry(role, *texts))
    system.append(shield(chat.answer_format))
    if any(system):
        entries.insert(0, _entry("system", *system))
    if not system_role:
        entries = [{**e, "role": "user"} if e["role"] == "system" else e for e in entries]
    return _alternating(entries), tools


def _entry(role: str, *paragraphs: str) -> Entry:
    return {"role": role, "content": "\n\n".join(filter(None, paragraphs))}


def _alternating(entries: list[Entry]) -> list[Entry]:
    """Joins user messages that follow one another, which many templates refuse."""
    joined: list[Entry] = []
    for entry in entries:
        if joined and joined[-1]["role"] == entry["role"] == "user":
            entry = _entry("user", joined.pop()["content"], entry["content"])
        joined.append(entry)
    return joined


def _as_text(message: Message, dialect: Dialect, shield: Shield) -> str:
    if isinstance(message, ToolMessage):
        verb = "returned" if message.outcome == "ok" else "failed"
        return shield(f"{message.tool_name} {verb}: {message.content}")
    text = shield(message.content)
    if isinstance(message, AssistantMessage) and message.tool_calls:
        calls = [(shield(call.tool_name), shield(call.arguments)) for call in message.tool_calls]
        return "\n".join(filter(None, [text, dialect.calls.write(calls)]))
    return text


def _as_data(message: Message, shield: Shield) -> Entry:
    entry = _entry(message.role, shield(message.content))
    if isinstance(message, ToolMessage):
        entry.update(tool_call_id=shield(message.tool_call_id), name=shield(message.tool_name))
    elif isinstance(message, AssistantMessage):
        if message.thinking:
            entry["reasoning_content"] = shield(message.thinking)
        if message.tool_calls:
            entry["tool_calls"] = [_shielded(_call(call), shield) for call in message.tool_calls]
    return entry


def _call(call: RecordedCall) -> Entry:
    try:
        arguments = pydantic_core.from_json(call.arguments)
    except ValueError:  # nested too deep, or from elsewhere; templates take a string as it is
        arguments = call.arguments
    function = {"name": call.tool_name, "arguments": arguments}
    return {"id": call.tool_call_id, "type": "function", "function": function}


def _shielded(value: Any, shield: Shield) -> Any:
    if isinstance(value, str):
        return shield(value)
    if isinstance(value, dict):
        return {_shielded(key, shield): _shielded(item, shield) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_shielded(item, shield) for item in value]
    return value
