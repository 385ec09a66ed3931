"""Qwen3-Coder, Qwen3.5 and Nemotron 3: each argument is a `<parameter>` on lines of its own.

Their templates write `True` and `None`. From Qwen3-Coder-Next and Qwen3.6 on, values are JSON.
"""

from agentgrammar.dialects.dialect import CallFormat, Dialect
from agentgrammar.dialects.encodings import XmlArguments


def _revision(name: str, *, python_literals: bool) -> Dialect:
    calls = CallFormat(
        call="<tool_call>\n<function=$name>\n$arguments</function>\n</tool_call>",
        arguments=XmlArguments(
            element="<parameter=$key>\n$value\n</parameter>\n", python_literals=python_literals
        ),
        separator="\n",
    )
    return Dialect(name=name, calls=calls, thinking="optional")


QWEN3_CODER = _revision("qwen3_coder", python_literals=True)
QWEN3_6 = _revision("qwen3_6", python_literals=False)
