"""Decides whether a complete call may run, and how it is marked."""

import json
from collections.abc import Sequence

import pydantic_core

from agentgrammar.errors import ModelRetry
from agentgrammar.events import ToolCall
from agentgrammar.messages import RecordedCall
from agentgrammar.overruled import Overruled
from agentgrammar.tools.invocation import failure
from agentgrammar.tools.spec import ToolSpec, arguments_type
from agentgrammar.turns.reply import RejectedCall
from agentgrammar.turns.values.review import Review, review
from agentgrammar.turns.values.tree import Node, parse
from agentgrammar.turns.values.wording import refusal


def check_call(
    call: RecordedCall, tool: ToolSpec, earlier: Sequence[Overruled], found: Review | None = None
) -> ToolCall | RejectedCall:
    """`earlier` is what has been overruled before it. By default, it is reviewed here."""
    type_ = arguments_type(tool)
    found = found or _review_saved(call, tool)
    if found.broken:
        return RejectedCall(call, refusal(found.broken), overruled=found.broken)
    try:
        args = type_.validate(found.usable_text())
    except ModelRetry as retry:
        return RejectedCall(call, f"{retry.message}\nFix the arguments and call again.")
    except Exception as error:
        raise failure(f"a validator of tool {tool.name!r}", error) from error
    refused = (one for one in earlier if one.tool_name == tool.name and not one.forced)
    return ToolCall(
        call.tool_call_id,
        tool.name,
        args,
        overruled=found.overruled,
        after_overruled=tuple(one for one in refused if not _takes_a_suggestion(found.root, one)),
        confidence={path: chance for path, chance in found.confidence.items() if path},
    )


def overruled_in(call: RecordedCall, tool: ToolSpec) -> tuple[Overruled, ...]:
    """For a call in a saved conversation, which keeps what the model wrote but not the verdict."""
    return _review_saved(call, tool).broken


def _review_saved(call: RecordedCall, tool: ToolSpec) -> Review:
    """No grammar vouches for a saved call, which may not even be JSON."""
    try:
        pydantic_core.from_json(call.arguments, allow_inf_nan=False)
    except ValueError as error:
        return Review(parse("{}"), call.arguments, problem=f"- {error}")
    return review(arguments_type(tool), call.arguments, tool.name)


def _takes_a_suggestion(arguments: Node, earlier: Overruled) -> bool:
    """The model couldn't have known the members that it wasn't shown, so that is no substitute."""
    values = (node.text for node in arguments.walk() if node.path == earlier.path)
    return bool(earlier.nearest) and any(json.loads(text) in earlier.nearest for text in values)
