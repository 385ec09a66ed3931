"""Whether calls are the accepted ones, by the rules of the Berkeley Function Calling Leaderboard.

An accepted call is `{tool: {argument: [accepted values]}}`. Strings are compared without their
case, spaces and some punctuation.
"""

import re
from collections.abc import Sequence
from typing import Any, Final

from benchmarks.accuracy.records import Call
from benchmarks.data import Row

_OPTIONAL: Final = ""  # among the accepted values of an argument that may be left out


def are_accepted(calls: Sequence[Call], accepted: Sequence[Row]) -> bool:
    """In any order, and with none to spare."""
    if not calls or len(calls) != len(accepted):
        return len(calls) == len(accepted)
    return any(
        calls[0].name in wanted
        and _matches(calls[0].arguments, wanted[calls[0].name])
        and are_accepted(calls[1:], [*accepted[:place], *accepted[place + 1 :]])
        for place, wanted in enumerate(accepted)
    )


def right_arguments(call: Call, accepted: Sequence[Row]) -> dict[str, bool]:
    """Each argument's verdict, by the nearest accepted call. There are none for a wrong tool."""
    verdicts = [
        {
            key: key in wanted and _matches({key: value}, {key: wanted[key]})
            for key, value in call.arguments.items()
        }
        for wanted in (one[call.name] for one in accepted if call.name in one)
    ]
    return max(verdicts, key=lambda verdict: sum(verdict.values()), default={})


def _matches(value: Any, wanted: Any) -> bool:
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
    return isinstance(value, bool) == isinstance(wanted, bool) and bool(value == wanted)


def _folded(text: str) -> str:
    return re.sub(r"[ ,./\-_*^]", "", text).lower()
