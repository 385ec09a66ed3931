"""LFM2 and LFM2.5: a Python list of calls between two markers.

Some templates of LFM2.5 write a string with no escapes at all, in single or in double quotes.
"""

from agentgrammar.dialects.dialect import CallFormat, Dialect
from agentgrammar.dialects.encodings import PythonArguments


def _revision(name: str, arguments: PythonArguments) -> Dialect:
    calls = CallFormat(
        begin="<|tool_call_start|>[",
        call="$name($arguments)",
        arguments=arguments,
        separator=", ",
        end="]<|tool_call_end|>",
    )
    return Dialect(name=name, calls=calls, thinking="optional")


LFM2 = _revision("lfm2", PythonArguments(quote="'"))
LFM2_RAW = _revision("lfm2_raw", PythonArguments(quote="'", escapes=False))
LFM2_RAW_DOUBLE = _revision("lfm2_raw_double", PythonArguments(quote='"', escapes=False))
