"""MiniMax M2: the calls of a turn are `<invoke>` elements in one wrapper."""

from agentgrammar.dialects.dialect import CallFormat, Dialect
from agentgrammar.dialects.encodings import XmlArguments

MINIMAX_M2 = Dialect(
    name="minimax_m2",
    calls=CallFormat(
        begin="<minimax:tool_call>\n",
        call='<invoke name="$name">\n$arguments</invoke>\n',
        arguments=XmlArguments(element='<parameter name="$key">$value</parameter>\n'),
        end="</minimax:tool_call>",
    ),
    thinking="optional",
)
