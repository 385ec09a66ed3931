"""Gemma 4 and FunctionGemma: arguments with bare keys, and a marker for the quotes of a string.

Gemma 4 reads its results within the same turn, so it stops at the marker that opens them.
"""

from agentgrammar.dialects.dialect import CallFormat, Dialect
from agentgrammar.dialects.encodings import GemmaArguments

GEMMA4 = Dialect(
    name="gemma4",
    calls=CallFormat(
        call="<|tool_call>call:$name$arguments<tool_call|>", arguments=GemmaArguments()
    ),
    think_begin="<|channel>thought\n",
    think_end="<channel|>",
    thinking="optional",
    stops=("<turn|>", "<|tool_response>"),
)

FUNCTION_GEMMA = Dialect(
    name="function_gemma",
    calls=CallFormat(
        call="<start_function_call>call:$name$arguments<end_function_call>",
        arguments=GemmaArguments(quote="<escape>"),
    ),
    stops=("<end_of_turn>", "<start_function_response>"),
)
