"""The calls of a turn: their ids, and whether each may run."""

from collections.abc import Iterator, Sequence
from itertools import count

from agentgrammar.errors import ModelRetry
from agentgrammar.events import ToolCall
from agentgrammar.messages import AssistantMessage, Message, RecordedCall
from agentgrammar.tools.invocation import failure
from agentgrammar.tools.spec import ToolSpec, arguments_type
from agentgrammar.turns.reply import RejectedCall


def unused_ids(history: Sequence[Message]) -> Iterator[str]:
    """Counted and not random, so that a seeded run repeats exactly, prompts included."""
    replies = (message for message in history if isinstance(message, AssistantMessage))
    taken = {call.tool_call_id for reply in replies for call in reply.tool_calls}
    return (id_ for number in count(1) if (id_ := f"call_{number}") not in taken)


def check_call(call: RecordedCall, tool: ToolSpec) -> ToolCall | RejectedCall:
    try:
        args = arguments_type(tool).validate(call.arguments)
    except ModelRetry as retry:
        return RejectedCall(call, f"{retry.message}\nFix the arguments and call again.")
    except Exception as error:
        raise failure(f"a validator of tool {tool.name!r}", error) from error
    return ToolCall(call.tool_call_id, tool.name, args)
