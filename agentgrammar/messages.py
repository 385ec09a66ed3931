"""A conversation as plain immutable values, the same for every model and dialect.

An agent's instructions are not stored: each run brings its own. `to_json` and `from_json` save and
load a conversation without loss. `to_openai` and `from_openai` convert it for other libraries.
"""

import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from functools import cache
from typing import Annotated, Any, Final, TypeVar, get_args

from pydantic import Field, TypeAdapter, ValidationError

from agentgrammar.errors import UserError
from agentgrammar.message_types import (
    AssistantMessage,
    Message,
    Outcome,
    RecordedCall,
    SystemMessage,
    ToolMessage,
    UserMessage,
)

__all__ = [
    "AssistantMessage",
    "Message",
    "Outcome",
    "RecordedCall",
    "SystemMessage",
    "ToolMessage",
    "UserMessage",
    "from_json",
    "from_openai",
    "to_json",
    "to_openai",
]

FORMAT_VERSION: Final = 1

_T = TypeVar("_T")


def to_json(messages: Iterable[Message]) -> str:
    """The conversation as a JSON document with a format version."""
    saved = [asdict(message) for message in checked_messages(messages)]
    for message in saved:  # left out where it can be, for releases that don't know the field
        if message.get("truncated") is False:
            del message["truncated"]
    return json.dumps({"version": FORMAT_VERSION, "messages": saved})


def from_json(data: str | bytes) -> list[Message]:
    """Load what `to_json` wrote."""
    try:
        document = json.loads(data.removeprefix("\ufeff") if isinstance(data, str) else data)
    except (TypeError, ValueError, RecursionError) as error:
        raise UserError(f"the saved conversation is not JSON: {error}") from None
    if not isinstance(document, dict) or not {"version", "messages"} <= document.keys():
        raise UserError("a saved conversation is an object with 'version' and 'messages'")
    if document["version"] != FORMAT_VERSION:
        raise UserError(
            f"the conversation has format version {document['version']!r}, "
            f"and this release of agentgrammar reads version {FORMAT_VERSION}"
        )
    return _validated(document["messages"])


def to_openai(messages: Iterable[Message]) -> list[dict[str, Any]]:
    """The conversation as Chat Completions messages, which have no place for an `outcome`."""
    return [_to_openai(message) for message in checked_messages(messages)]


def from_openai(messages: Iterable[Mapping[str, Any]]) -> list[Message]:
    """Read Chat Completions messages. Content other than text is refused."""
    names: dict[str, str] = {}
    converted = []
    for position, message in enumerate(_listed(messages)):
        try:
            converted.append(_from_openai(message, names))
        except KeyError as error:
            raise UserError(f"messages[{position}] lacks the key {error}") from None
        except (AttributeError, TypeError, ValueError) as error:
            raise UserError(f"messages[{position}] can't be converted: {error}") from None
    return _validated(converted)


def checked_messages(messages: Iterable[Message]) -> tuple[Message, ...]:
    checked = _listed(messages)
    for position, message in enumerate(checked):
        if not isinstance(message, get_args(Message)):
            raise UserError(
                f"messages[{position}] is a {type(message).__name__}, not a Message; "
                "agentgrammar.messages has from_json() and from_openai() to convert it"
            )
    return checked


def _listed(messages: Iterable[_T]) -> tuple[_T, ...]:
    if isinstance(messages, str | bytes):
        raise UserError("messages must be a list, not text; from_json() loads saved ones")
    if isinstance(messages, Mapping) or not isinstance(messages, Iterable):
        raise UserError(f"messages must be a list, not {type(messages).__name__}")
    return tuple(messages)


@cache
def _adapter() -> TypeAdapter[list[Message]]:
    return TypeAdapter(list[Annotated[Message, Field(discriminator="role")]])


def _validated(messages: object) -> list[Message]:
    try:
        return _adapter().validate_python(messages, extra="forbid")
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, ("messages", *first["loc"])))
        raise UserError(f"the conversation is malformed at {place}: {first['msg']}") from None


def _to_openai(message: Message) -> dict[str, Any]:
    converted: dict[str, Any] = {"role": message.role, "content": message.content}
    if isinstance(message, ToolMessage):
        converted["tool_call_id"] = message.tool_call_id
    elif isinstance(message, AssistantMessage):
        if message.thinking:
            converted["reasoning_content"] = message.thinking
        if message.tool_calls:
            converted["tool_calls"] = [
                {
                    "id": call.tool_call_id,
                    "type": "function",
                    "function": {"name": call.tool_name, "arguments": call.arguments},
                }
                for call in message.tool_calls
            ]
    return converted


def _from_openai(message: Mapping[str, Any], names: dict[str, str]) -> dict[str, Any]:
    """`names` gathers the tool of each call, since a result names only the call's id."""
    role = "system" if message["role"] == "developer" else message["role"]
    for key in ("function_call", "audio"):
        if message.get(key):
            raise ValueError(f"only text and tool_calls are supported, and it has {key!r}")
    content = _text_of(message.get("content")) or message.get("refusal") or ""
    converted: dict[str, Any] = {"role": role, "content": content}
    if role == "assistant":
        calls = [_call_from_openai(call) for call in message.get("tool_calls") or ()]
        names.update((call["tool_call_id"], call["tool_name"]) for call in calls)
        thinking = message.get("reasoning_content") or message.get("reasoning") or ""
        converted.update(tool_calls=calls, thinking=thinking)
    elif role == "tool":
        call_id = message["tool_call_id"]
        if call_id not in names:
            raise ValueError(f"no earlier call has the id {call_id!r}")
        converted.update(tool_call_id=call_id, tool_name=names[call_id])
    return converted


def _call_from_openai(call: Mapping[str, Any]) -> dict[str, str]:
    arguments = call["function"]["arguments"]
    if isinstance(arguments, dict):
        arguments = json.dumps(arguments, ensure_ascii=False)
    name = call["function"]["name"]
    return {"tool_call_id": call["id"], "tool_name": name, "arguments": arguments or "{}"}


def _text_of(content: str | list[Mapping[str, Any]] | None) -> str:
    if not isinstance(content, list):
        return "" if content is None else content
    for part in content:
        if part["type"] not in ("text", "refusal"):
            raise ValueError(f"only text is supported, and it has a part of type {part['type']!r}")
    return "".join(part[part["type"]] for part in content)
