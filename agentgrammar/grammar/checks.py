"""Checks on what users pass to the builders, so that a mistake surfaces where it is made."""

import reprlib
from collections.abc import Iterable

from agentgrammar.errors import GrammarError, LimitError

MAX_COUNT = 2**30
"""The largest bound of a repetition or a budget. The engine counts in 32 bits."""


def check_bounds(low: int, high: int | None, low_name: str, high_name: str) -> None:
    for name, bound in ((low_name, low), (high_name, 0 if high is None else high)):
        if type(bound) is not int or bound < 0:
            shown = reprlib.repr(bound)
            raise GrammarError(f"{name} must be a whole number, 0 or more, not {shown}")
        if bound > MAX_COUNT:
            raise LimitError(f"{name} is {bound}, above the limit MAX_COUNT ({MAX_COUNT})")
    if high is not None and low > high:
        raise GrammarError(f"{low_name} ({low}) is above {high_name} ({high})")


def checked_text(value: str, role: str) -> str:
    if type(value) is str and value.isascii():
        return value
    if not isinstance(value, str):
        raise GrammarError(f"{role} must be a string, not {type(value).__name__}")
    try:
        value.encode()
    except UnicodeEncodeError as error:
        culprit = value[error.start]
        raise GrammarError(f"{role} holds the lone surrogate {culprit!a}") from None
    # The plain string, for a `StrEnum` member too.
    return str.__str__(value)


def checked_texts(values: Iterable[str], role: str) -> list[str]:
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise GrammarError(f"{role} takes a list of strings, not {reprlib.repr(values)}")
    strings = list(values)
    try:
        "".join(strings).encode()  # one pass in C; only a failure needs the culprit found
    except (TypeError, UnicodeEncodeError):
        for string in strings:
            checked_text(string, f"each string of {role}")
    return strings


def checked_markers(values: Iterable[str], role: str) -> list[str]:
    markers = checked_texts(values, role)
    if "" in markers:
        raise GrammarError(f"{role} holds an empty string, which every text contains")
    return markers
