"""Kimi K2 and K2.5: a call is named by its id, which counts the calls of the conversation."""

from agentgrammar.dialects.dialect import CallFormat, Dialect

_ID = "functions.$name:$index"

KIMI_K2 = Dialect(
    name="kimi_k2",
    calls=CallFormat(
        begin="<|tool_calls_section_begin|>",
        call=f"<|tool_call_begin|>{_ID}<|tool_call_argument_begin|>$arguments<|tool_call_end|>",
        end="<|tool_calls_section_end|>",
        call_id=_ID,
    ),
    thinking="optional",
)
