"""OLMo 3: Python calls with JSON values, one on each line of a tag."""

from agentgrammar.dialects.dialect import CallFormat, Dialect
from agentgrammar.dialects.encodings import PythonArguments

OLMO3 = Dialect(
    name="olmo3",
    calls=CallFormat(
        begin="<function_calls>",
        call="$name($arguments)",
        arguments=PythonArguments(python_literals=False),
        separator="\n",
        end="</function_calls>",
    ),
)
