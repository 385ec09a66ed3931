"""Hermes, Qwen2.5 and Qwen3: each call is a JSON object on its own line, in its own tag.

EXAONE 4 leaves out the newlines.
"""

from dataclasses import replace

from agentgrammar.dialects.dialect import CallFormat, Dialect

HERMES = Dialect(
    name="hermes",
    calls=CallFormat(
        call='<tool_call>\n{"name": "$name", "arguments": $arguments}\n</tool_call>',
        separator="\n",
    ),
    thinking="optional",
)

EXAONE = replace(
    HERMES,
    name="exaone",
    calls=CallFormat(
        call='<tool_call>{"name": "$name", "arguments": $arguments}</tool_call>', separator="\n"
    ),
)
