"""Inkling: a turn is a series of typed messages, and a call is compact JSON with sorted keys."""

from agentgrammar.dialects.dialect import CallFormat, Channels, Dialect
from agentgrammar.dialects.encodings import JsonArguments

_NEXT_MESSAGE = "<|end_message|><|message_model|>"

INKLING = Dialect(
    name="inkling",
    calls=CallFormat(
        call='$name<|content_invoke_tool_json|>{"name":"$name","args":$arguments}',
        arguments=JsonArguments(sort_keys=True, compact=True),
        separator=_NEXT_MESSAGE,
    ),
    think_begin="<|content_thinking|>",
    think_end=_NEXT_MESSAGE,
    thinking="optional",
    channels=Channels(
        prose="<|content_text|>",
        answer="<|content_text|>",
        end="<|end_message|>",
        start="<|message_model|>",
    ),
    stops=("<|content_model_end_sampling|>",),
)
