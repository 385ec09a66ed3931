"""Judges an output from its text alone, the same way in every arm, with no help from the engine.

The reading is generous, so that a model with no grammar loses nothing to a strict parser: it takes
any whitespace, a lone call with no array around it, and a missing closing tag.
"""

import json
import re
from enum import Enum, auto
from typing import Any, Final

from jsonschema import Draft202012Validator

from benchmarks.data import Row

_TRIGGER: Final = "<tool_call>"
_OPTIONAL: Final = ""  # among the accepted values of an argument that may be left out


class Verdict(Enum):
    RIGHT = auto()
    WRONG = auto()
    """Valid calls, but not those asked for."""
    INVALID = auto()
    """Not JSON, not a call, an unknown tool, or arguments that break the schema."""
    CUT_OFF = auto()
    NO_CALL = auto()


def judge(text: str, finished: bool, row: Row) -> Verdict:
    calls: list[Any] = []
    for block in text.split(_TRIGGER)[1:]:
        try:
            value, _ = json.JSONDecoder().raw_decode(block.lstrip())
        except ValueError:
            ended = finished or "</tool_call>" in block
            return Verdict.INVALID if ended else Verdict.CUT_OFF
        calls += value if isinstance(value, list) else [value]
    if not calls:
        return Verdict.NO_CALL
    if not all(_is_valid(call, row["tools"]) for call in calls):
        return Verdict.INVALID
    return Verdict.RIGHT if _pair_up(calls, row["accepted"]) else Verdict.WRONG


def _is_valid(call: Any, tools: list[Row]) -> bool:
    return isinstance(call, dict) and any(
        call.get("name") == tool["name"]
        and Draft202012Validator(tool["parameters"]).is_valid(call.get("arguments"))
        for tool in tools
    )


def _pair_up(calls: list[Row], accepted: list[Row]) -> bool:
    """Whether the calls are the accepted ones, in any order."""
    if not calls or len(calls) != len(accepted):
        return len(calls) == len(accepted)
    name, arguments = calls[0]["name"], calls[0]["arguments"]
    return any(
        name in wanted
        and _matches(arguments, wanted[name])
        and _pair_up(calls[1:], accepted[:place] + accepted[place + 1 :])
        for place, wanted in enumerate(accepted)
    )


def _matches(value: Any, wanted: Any) -> bool:
    """In `wanted`, each key of an object has a list of its accepted values."""
    if isinstance(wanted, dict):
        if not isinstance(value, dict) or value.keys() - wanted.keys():
            return False
        options = {key: each if isinstance(each, list) else [each] for key, each in wanted.items()}
        return all(
            any(_matches(value[key], option) for option in accepted)
            if key in value
            else _OPTIONAL in accepted
            for key, accepted in options.items()
        )
    if isinstance(wanted, list):
        alike = isinstance(value, list) and len(value) == len(wanted)
        return alike and all(map(_matches, value, wanted))
    if isinstance(wanted, str):
        return isinstance(value, str) and _folded(value) == _folded(wanted)
    return isinstance(value, bool) == isinstance(wanted, bool) and value == wanted


def _folded(text: str) -> str:
    return re.sub(r"[ ,./\-_*^]", "", text).lower()
