"""Llama 3 writes one bare JSON object, and Llama 4 a Python list of calls.

No marker sets either apart from prose, so calls are a whole turn or no part of it.
"""

from agentgrammar.dialects.dialect import CallFormat, Dialect
from agentgrammar.dialects.encodings import PythonArguments

_JSON_CALL = '{"name": "$name", "parameters": $arguments}'

LLAMA3 = Dialect(
    name="llama3",
    calls=CallFormat(
        call=_JSON_CALL,
        variants=("<|python_tag|>" + _JSON_CALL, '{"type": "function", ' + _JSON_CALL[1:]),
        parallel=False,
        with_prose=False,
    ),
    stops=("<|eot_id|>", "<|eom_id|>"),
)

LLAMA4 = Dialect(
    name="llama4",
    calls=CallFormat(
        begin="[",
        call="$name($arguments)",
        arguments=PythonArguments(),
        separator=", ",
        end="]",
        with_prose=False,
    ),
    stops=("<|eot|>", "<|eom|>"),
)
