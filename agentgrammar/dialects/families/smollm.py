"""SmolLM2: all the calls of a turn are one JSON array, in one tag.

It is also the fallback for any chat template that writes no calls in a dialect we know.
"""

from agentgrammar.dialects.dialect import CallFormat, Dialect

SMOLLM = Dialect(
    name="smollm",
    calls=CallFormat(
        begin="<tool_call>[",
        call='{"name": "$name", "arguments": $arguments}',
        separator=", ",
        end="]</tool_call>",
    ),
)
