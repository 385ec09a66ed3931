"""Finds a model's dialect by what its chat template writes, never by the model's name.

A probe conversation with a call goes through the template, and the dialect is the one that spells
the call the same way. The generation prompt shows whether the thinking is already open, or closed.
"""

import json
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Final

from agentgrammar.dialects.dialect import Dialect
from agentgrammar.dialects.hermes import HERMES
from agentgrammar.dialects.smollm import SMOLLM
from agentgrammar.errors import UserError

DIALECTS: Final = {dialect.name: dialect for dialect in (HERMES, SMOLLM)}
FALLBACK: Final = SMOLLM

Render = Callable[[list[dict[str, Any]], list[dict[str, Any]]], str | None]
"""Messages and tools to a prompt that awaits the assistant, or `None` if the template refuses."""

_NAME = "probe_function"
_ARGUMENTS = {"city": "Paris", "days": 2}
_RESULT = "probe result"
_ID = "probe0001"  # Mistral's templates insist on nine letters and digits
_QUESTION = {"role": "user", "content": "probe question"}
_CALL = {"id": _ID, "type": "function", "function": {"name": _NAME, "arguments": _ARGUMENTS}}
_EXCHANGE: list[dict[str, Any]] = [
    _QUESTION,
    {"role": "assistant", "content": "", "reasoning_content": "probe", "tool_calls": [_CALL]},
    {"role": "tool", "tool_call_id": _ID, "name": _NAME, "content": _RESULT},
]
_TOOL = {
    "type": "function",
    "function": {
        "name": _NAME,
        "description": "A probe.",
        "parameters": {
            "type": "object",
            "properties": {"city": {"type": "string"}, "days": {"type": "integer"}},
            "required": ["city", "days"],
        },
    },
}


def named_dialect(dialect: str | Dialect) -> Dialect:
    if isinstance(dialect, Dialect):
        return dialect
    if not isinstance(dialect, str) or dialect not in DIALECTS:
        raise UserError(f"dialect must be a Dialect or one of {list(DIALECTS)}, not {dialect!r}")
    return DIALECTS[dialect]


def fit_dialect(render: Render, chosen: Dialect | None) -> Dialect:
    """The template's dialect, or the `chosen` one, adjusted to what the template does itself."""
    offer = render([_QUESTION], [_TOOL]) or ""
    exchange = render(_EXCHANGE, [_TOOL]) or ""
    call = [(_NAME, json.dumps(_ARGUMENTS))]
    written = [dialect for dialect in DIALECTS.values() if dialect.calls.write(call) in exchange]
    dialect = chosen or (written[0] if written else FALLBACK)
    if not chosen and not written and _NAME in offer + exchange:
        warnings.warn(
            "the chat template writes tool calls in a format that agentgrammar doesn't know, so "
            f"the model is asked for the {FALLBACK.name!r} dialect, which it may follow less "
            f"well; pass dialect={FALLBACK.name!r} to accept that",
            stacklevel=2,
        )
    native = dialect in written and _NAME in offer and _RESULT in exchange
    dialect = replace(dialect, native_tools=native)

    prompt = (render([_QUESTION], []) or "").rstrip()
    if prompt.endswith(dialect.think_begin):
        return replace(dialect, thinking="opened")
    if prompt.endswith(dialect.think_end):
        return replace(dialect, thinking="never")
    return replace(dialect, thinking="optional") if dialect.think_end in exchange else dialect
