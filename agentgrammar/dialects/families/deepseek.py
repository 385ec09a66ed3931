"""DeepSeek: fenced JSON in V3 and R1, bare JSON in V3.1, and from V3.2 on DSML elements.

The revisions of DSML differ only in the names of their tags.
"""

from agentgrammar.dialects.dialect import CallFormat, Dialect
from agentgrammar.dialects.encodings import XmlArguments


def _json(name: str, call: str, separator: str) -> Dialect:
    calls = CallFormat(
        begin="<｜tool▁calls▁begin｜>",
        call=f"<｜tool▁call▁begin｜>{call}<｜tool▁call▁end｜>",
        separator=separator,
        end="<｜tool▁calls▁end｜>",
    )
    return Dialect(name=name, calls=calls, thinking="optional")


def _dsml(name: str, prefix: str, wrapper: str) -> Dialect:
    invoke, parameter = prefix + "invoke", prefix + "parameter"
    calls = CallFormat(
        begin=f"<{prefix}{wrapper}>\n",
        call=f'<{invoke} name="$name">\n$arguments</{invoke}>\n',
        # DeepSeek's own templates leave a blank line where there are no arguments.
        variants=(f'<{invoke} name="$name">\n$arguments\n</{invoke}>\n',),
        arguments=XmlArguments(
            element=f'<{parameter} name="$key" string="$is_string">$value</{parameter}>\n'
        ),
        end=f"</{prefix}{wrapper}>",
    )
    return Dialect(name=name, calls=calls, thinking="optional")


DEEPSEEK_V3 = _json("deepseek_v3", "function<｜tool▁sep｜>$name\n```json\n$arguments\n```", "\n")
DEEPSEEK_V3_1 = _json("deepseek_v3_1", "$name<｜tool▁sep｜>$arguments", "")
DEEPSEEK_V3_2 = _dsml("deepseek_v3_2", "｜DSML｜", "function_calls")
DEEPSEEK_V4 = _dsml("deepseek_v4", "｜DSML｜", "tool_calls")
DEEPSEEK_V4_1 = _dsml("deepseek_v4_1", "｜DSML｜ ", "calls")
