"""Checks of what users pass as options.

A mistake is a `UserError` that names the option, raised where the option is given.
"""

import math

from agentgrammar.errors import UserError


def check_count(name: str, value: int | None, *, least: int) -> None:
    if value is not None and (type(value) is not int or value < least):
        raise UserError(f"{name} must be a whole number, {least} or more, not {value!r}")


def check_number(
    name: str, value: float | None, *, allow_zero: bool = False, most: float = math.inf
) -> None:
    if value is None:
        return
    finite = isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)
    if not (finite and 0 <= value <= most and (value or allow_zero)):
        lower = "0 or more" if allow_zero else "above 0"
        upper = f" and at most {most}" if most < math.inf else ""
        raise UserError(f"{name} must be a number, {lower}{upper}, not {value!r}")


def check_type(name: str, value: object, kind: type) -> None:
    if not isinstance(value, kind):
        raise UserError(f"{name} must be a {kind.__name__}, not a {type(value).__name__}")
