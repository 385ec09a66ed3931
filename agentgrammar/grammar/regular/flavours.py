"""What `\\w`, `\\d`, `\\s` and `.` mean to each engine that may check a text after us.

A pattern is ECMAScript's unless it comes from a Python type, which Pydantic checks with Rust's
`regex` or with `re`. Those two are asked for their classes, since each has its own definitions and
its own version of Unicode. A pattern carries its flavour as a prefix, so caches keep them apart.
"""

import re
from collections.abc import Iterator
from functools import cache
from typing import Final, Literal

from agentgrammar.grammar.regular.charsets import (
    ANY,
    DIGIT,
    LINE_END,
    SPACE,
    WORD,
    Charset,
    Range,
    charset,
    every_code_point,
    negate,
    spelled,
)

Flavour = Literal["ecmascript", "rust-regex", "python-re"]
"""The last two are the values of Pydantic's `regex_engine`."""

SHORTHANDS: Final = frozenset("dDsSwW")

_PREFIX: Final = re.compile(r"\(\*(rust-regex|python-re)\)")
_ECMASCRIPT: Final = {"d": DIGIT, "s": SPACE, "w": WORD}
_FLAGS: Final = {"a": re.ASCII, "i": re.IGNORECASE, "m": re.MULTILINE, "s": re.DOTALL, "x": re.X}
_RUST_TOKEN: Final = re.compile(r"\\b\{[a-z]|\\.|\[:\^?[a-z]+:\]|\[\^?\]?|\]|&&|--|~~", re.DOTALL)


def flavoured(pattern: str, flavour: str) -> str:
    return f"(*{flavour}){pattern}"


def split_flavour(pattern: str) -> tuple[Flavour, str]:
    if found := _PREFIX.match(pattern):
        return "rust-regex" if found[1] == "rust-regex" else "python-re", pattern[found.end() :]
    return "ecmascript", pattern


def as_pydantic_reads(
    pattern: str | re.Pattern[str], engine: Flavour | None
) -> tuple[str, Flavour]:
    """The text of `pattern`, flags included, and its flavour. `re` checks any compiled one."""
    if isinstance(pattern, str):
        return pattern, engine or "rust-regex"
    flags = "".join(letter for letter, flag in _FLAGS.items() if pattern.flags & flag)
    return f"(?{flags})" * bool(flags) + pattern.pattern, "python-re"


def line_ends(flavour: Flavour) -> Charset:
    return LINE_END if flavour == "ecmascript" else spelled("\n\n")


@cache
def shorthand(letter: str, flavour: Flavour, ascii_only: bool) -> Charset:
    """The set of a backslash and `letter`."""
    if letter.isupper():
        return negate(shorthand(letter.lower(), flavour, ascii_only))
    if flavour == "ecmascript":
        return _ECMASCRIPT[letter]
    if ascii_only:
        return spelled("\t\r  ") if letter == "s" else _ECMASCRIPT[letter]
    if flavour == "rust-regex":
        return charset(_rust_ranges(letter))
    runs = re.finditer(rf"\{letter}+", every_code_point())
    return charset((run.start(), run.end() - 1) for run in runs)


def _rust_ranges(letter: str) -> Iterator[Range]:
    """Pydantic only says whether a text matches, so halve each range until it is uniform."""
    from pydantic_core import SchemaValidator, core_schema

    has_member, has_other = (
        SchemaValidator(core_schema.str_schema(pattern=rf"\{one}")).isinstance_python
        for one in (letter, letter.upper())
    )
    pending = list(ANY)
    while pending:
        first, last = pending.pop()
        text = every_code_point()[first : last + 1]
        if not has_member(text):
            continue
        if has_other(text):
            middle = (first + last) // 2
            pending += [(first, middle), (middle + 1, last)]
        else:
            yield first, last


def rust_only_syntax(pattern: str) -> re.Match[str] | None:
    """The first operation on classes or one-sided word boundary, which others read as text."""
    in_class = False
    for token in _RUST_TOKEN.finditer(pattern):
        text = token[0]
        if text.startswith("\\"):
            if text in (r"\<", r"\>") or text.startswith(r"\b{"):
                return token
        elif text == "]":
            in_class = False
        elif text.startswith("[:"):
            continue
        elif in_class:
            return token
        else:
            in_class = text.startswith("[")
    return None
