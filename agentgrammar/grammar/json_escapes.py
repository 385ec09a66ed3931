"""How a JSON string spells each character. The engine and the exporters both work from this."""

from typing import Final

from agentgrammar.grammar.nodes import Encoding

UNESCAPED: Final = ((0x20, 0x21), (0x23, 0x5B), (0x5D, 0x10FFFF))
"""The ranges of code points that may be written as they are."""

HEX_ONLY: Final = ((0, 7), (0xB, 0xB), (0xE, 0x1F))
"""The ranges that can be written only as `\\u` and four digits."""

_LETTERS: Final = dict(zip(b'"\\\b\f\n\r\t', b'"\\bfnrt', strict=True))


def short_escapes(encoding: Encoding) -> dict[int, int]:
    """For each code point that has one, the letter that stands for it after a backslash."""
    return _LETTERS if encoding == "canonical-json" else _LETTERS | {ord("/"): ord("/")}
