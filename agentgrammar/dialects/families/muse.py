"""Muse: a turn is a series of messages, each to a recipient. A call is a message to its tool."""

from agentgrammar.dialects.dialect import CallFormat, Channels, Dialect
from agentgrammar.dialects.encodings import XmlArguments

_NEXT_MESSAGE = "<|eom|><|start|>assistant"

MUSE = Dialect(
    name="muse",
    calls=CallFormat(
        call=' to=$name<|message|><atem:function_calls>\n<atem:invoke name="$name">\n'
        "$arguments</atem:invoke>\n</atem:function_calls>",
        arguments=XmlArguments(element='<atem:parameter name="$key">$value</atem:parameter>\n'),
        separator=_NEXT_MESSAGE,
    ),
    think_begin=" to=self<|message|>",
    think_end=_NEXT_MESSAGE,
    thinking="optional",
    channels=Channels(
        prose=" to=commentary<|message|>",
        answer=" to=user<|message|>",
        end="<|eom|>",
        start="<|start|>assistant",
    ),
    stops=("<|eot|>",),
)
