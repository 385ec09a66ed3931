"""Mistral: a call has no closing marker, and ends where its JSON does.

Up to Nemo and Small 3.1, the calls of a turn are one array. Small 3.2 gives each call an id.
"""

from agentgrammar.dialects.dialect import CallFormat, Dialect

MISTRAL = Dialect(
    name="mistral",
    calls=CallFormat(
        call="[TOOL_CALLS]$name[ARGS]$arguments",
        variants=("[TOOL_CALLS]$name[CALL_ID]$id[ARGS]$arguments",),
        call_id="$id",
    ),
    think_begin="[THINK]",
    think_end="[/THINK]",
    thinking="optional",
)


def _array(name: str, begin: str) -> Dialect:
    calls = CallFormat(
        begin=begin,
        call='{"name": "$name", "arguments": $arguments, "id": "$id"}',
        variants=('{"name": "$name", "arguments": $arguments}',),
        separator=", ",
        end="]",
        call_id="$id",
    )
    return Dialect(name=name, calls=calls)


MISTRAL_NEMO = _array("mistral_nemo", "[TOOL_CALLS][")
MISTRAL_7B = _array("mistral_7b", "[TOOL_CALLS] [")
