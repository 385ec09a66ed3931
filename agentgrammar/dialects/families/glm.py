"""GLM and Laguna: the name runs up to the first key. GLM-4.5 and 4.6 put a newline after each part.

A GLM turn has no end of its own: the marker of the next role ends it.
"""

from agentgrammar.dialects.dialect import CallFormat, Dialect
from agentgrammar.dialects.encodings import XmlArguments


def _revision(name: str, gap: str) -> Dialect:
    calls = CallFormat(
        call=f"<tool_call>$name{gap}$arguments</tool_call>",
        arguments=XmlArguments(
            element=f"<arg_key>$key</arg_key>{gap}<arg_value>$value</arg_value>{gap}"
        ),
        separator=gap,
    )
    return Dialect(
        name=name,
        calls=calls,
        think_begin=gap + "<think>",
        thinking="optional",
        stops=("<|observation|>", "<|user|>", "</assistant>"),
        padded=bool(gap),
    )


GLM4_5 = _revision("glm4_5", "\n")
GLM4_7 = _revision("glm4_7", "")
