"""The ways to write a call's arguments. Each is data for a grammar, and can write values itself.

Whatever the encoding, the rest of the package sees arguments as JSON.
"""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from agentgrammar.dialects.placeholders import check_placeholders, fill
from agentgrammar.errors import UserError


@dataclass(frozen=True, slots=True, kw_only=True)
class JsonArguments:
    """One JSON object: `{"city": "Paris", "days": 2}`."""

    sort_keys: bool = False
    """Whether keys come in order of code point, at every depth, instead of as declared."""
    compact: bool = False
    """Whether the template leaves out the spaces. The model may write them or not."""

    def write(self, arguments: Mapping[str, Any]) -> str:
        separators = (",", ":") if self.compact else None
        return _json(arguments, sort_keys=self.sort_keys, separators=separators)


@dataclass(frozen=True, slots=True, kw_only=True)
class XmlArguments:
    """One element for each argument. A string is raw text, and any other value is JSON."""

    element: str
    """Such as `<arg name="$key">$value</arg>`. Between the two, `$is_string` is true or false."""
    python_literals: bool = False
    """Whether values may also be written as Python does: `True`, `None`, `['a']`."""

    def __post_init__(self) -> None:
        check_placeholders("element", self.element, ("key", "value"), optional=("is_string",))
        opening, _, rest = self.element.partition("$key")
        middle, _, closing = rest.partition("$value")
        if not (opening.strip() and middle and closing.strip()):
            raise UserError(f"element needs a marker on each side of $key and $value: {self!r}")
        if "$is_string" in opening + closing:
            raise UserError(f"$is_string goes between $key and $value: {self!r}")

    def write(self, arguments: Mapping[str, Any]) -> str:
        return "".join(
            fill(self.element, key=key, value=self._value(v), is_string=_json(isinstance(v, str)))
            for key, v in arguments.items()
        )

    def _value(self, value: Any) -> str:
        return value if isinstance(value, str) else _literal(value, self.python_literals)


@dataclass(frozen=True, slots=True, kw_only=True)
class PythonArguments:
    """Keyword arguments, without their parentheses: `city='Paris', days=2`.

    The model may write values as Python or as JSON does, whichever the template prefers.
    """

    quote: str = '"'
    escapes: bool = True
    """If not, an argument that is a string is raw text between two of `quote`."""
    python_literals: bool = True
    """Whether the template writes `True` and `None`, or `true` and `null`."""

    def __post_init__(self) -> None:
        if self.quote not in ("'", '"'):
            raise UserError(f"quote must be a single or a double quote, not {self.quote!r}")

    def write(self, arguments: Mapping[str, Any]) -> str:
        return ", ".join(f"{key}={self._value(value)}" for key, value in arguments.items())

    def _value(self, value: Any) -> str:
        if not isinstance(value, str):
            return _literal(value, self.python_literals)
        if self.escapes:
            value = _json(value)[1:-1].replace('\\"', '"').replace(self.quote, "\\" + self.quote)
        return f"{self.quote}{value}{self.quote}"


@dataclass(frozen=True, slots=True, kw_only=True)
class GemmaArguments:
    """Compact JSON with bare, sorted keys and raw strings: `{city:<|"|>Paris<|"|>,days:2}`."""

    quote: str = '<|"|>'
    """The marker on both sides of a string."""

    def __post_init__(self) -> None:
        if not isinstance(self.quote, str) or not re.fullmatch("<[^<]+>", self.quote):
            raise UserError(f"quote must be a marker in angle brackets, not {self.quote!r}")

    def write(self, arguments: Mapping[str, Any]) -> str:
        keys = sorted(arguments, key=str.lower)
        return "{" + ",".join(f"{key}:{self._value(arguments[key])}" for key in keys) + "}"

    def _value(self, value: Any) -> str:
        if isinstance(value, str):
            return self.quote + value + self.quote
        if isinstance(value, list):
            return "[" + ",".join(map(self._value, value)) + "]"
        return self.write(value) if isinstance(value, Mapping) else _json(value)


Encoding = JsonArguments | XmlArguments | PythonArguments | GemmaArguments


def _json(value: Any, **options: Any) -> str:
    return json.dumps(value, ensure_ascii=False, **options)


def _literal(value: Any, python: bool) -> str:
    return repr(value) if python and isinstance(value, bool | None) else _json(value)
