"""The places for values in a call or in an answer, and the text that lies between two of them.

That text comes from writing stand-ins through the dialect itself, so it fits any encoding.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any, Final, NamedTuple

from agentgrammar.models.local.context import shared_length

Schema = Mapping[str, Any]
Path = tuple[str | int, ...]
"""Keys, and 0 for an item of a list."""

_MOST_FIELDS: Final = 64
_MOST_DEPTH: Final = 6
_STAND_INS: Final = (918273645, 918273646)


@dataclass(frozen=True, slots=True, eq=False)
class Field:
    """A place for one value that has no parts."""

    path: Path
    required: tuple[bool, ...]
    """For each step of the path, whether its parent must have it."""
    schema: Schema

    @property
    def key(self) -> str:
        return next((step for step in reversed(self.path) if isinstance(step, str)), "")

    @property
    def options(self) -> list[Any]:
        options = [self.schema["const"]] if "const" in self.schema else self.schema.get("enum")
        return options if isinstance(options, list) else []

    @property
    def is_text(self) -> bool:
        if self.options:
            return isinstance(self.options[0], str)
        return self.has_type("string") or "type" not in self.schema

    @property
    def is_item(self) -> bool:
        return self.path[-1] == 0

    @property
    def list_depth(self) -> int:
        """How many steps of its path lead to an item of the innermost list that it is in."""
        return max((at + 1 for at, step in enumerate(self.path) if step == 0), default=0)

    def has_type(self, name: str) -> bool:
        return name in str(self.schema.get("type"))

    def shared_steps(self, other: "Field | None") -> int:
        return shared_length(self.path, other.path) if other else 0


class Entry(NamedTuple):
    """A field whose key has been written."""

    field: Field
    text: str
    """From the start of its value to that of the next one, or to the end."""


class Outline:
    """`write` spells a whole call or answer, given its value."""

    def __init__(self, schema: Schema, write: Callable[[Any], str]) -> None:
        self._write = write
        fields = islice(_fields(schema, schema, (), ()), _MOST_FIELDS)
        numbers = {field: _STAND_INS[0] + n for n, field in enumerate(fields) if field.key}
        whole = write(_holding({field.path: number for field, number in numbers.items()}))
        self.fields: Final = sorted(numbers, key=lambda field: whole.find(str(numbers[field])))
        """In the order of the encoding, which may sort its keys."""
        self._bridges: dict[tuple[Field | None, Field | None, bool], str] = {}
        self._by_lead: dict[str, list[Field]] = {}
        for field in self.fields:
            opening = self.bridge(None, field)
            self._by_lead.setdefault(opening[opening.rfind(field.key) :], []).append(field)
        longest_first = sorted(filter(None, self._by_lead), key=len, reverse=True)
        self._leads = re.compile(rf"(?<!\w)(?:{'|'.join(map(re.escape, longest_first)) or '(?!)'})")

    def bridge(self, before: Field | None, after: Field | None, *, next_item: bool = False) -> str:
        """The text between two values, where `None` is the start or the end.

        It is empty if the encoding sorts its keys, and never has these in this order.
        """
        key = (before, after, next_item)
        if key not in self._bridges:
            self._bridges[key] = self._bridge(*key)
        return self._bridges[key]

    def entries(self, text: str) -> list[Entry]:
        """The fields that `text` has come to, in order."""
        starts: list[tuple[Field, int]] = []
        for lead in self._leads.finditer(text):
            alike, last = self._by_lead[lead[0]], self.fields.index(starts[-1][0]) if starts else -1
            field = next((one for one in alike if self.fields.index(one) > last), alike[-1])
            starts.append((field, lead.end()))
        ends = [start for _, start in starts[1:]] + [len(text)]
        return [Entry(f, text[start:end]) for (f, start), end in zip(starts, ends, strict=False)]

    def items(self, field: Field, text: str) -> list[str]:
        """The values in an entry's text: one, unless it is a list's."""
        between = field.is_item and self.bridge(field, field, next_item=True)
        return text.split(between) if between else [text]

    def item_start(self, field: Field) -> Field | None:
        """The first field of an item of the innermost list that `field` is in."""
        depth = field.list_depth
        return next(f for f in self.fields if f.shared_steps(field) >= depth) if depth else None

    def _bridge(self, before: Field | None, after: Field | None, next_item: bool) -> str:
        placed = {}
        for field, stand_in in zip((before, after), _STAND_INS, strict=True):
            if field:
                path = list(field.path)
                if before and next_item and stand_in == _STAND_INS[1]:
                    path[before.list_depth - 1] = 1
                placed[tuple(path)] = str(stand_in) if field.is_text else stand_in
        text = self._write(_holding(placed))
        if before:
            text = text.partition(str(_STAND_INS[0]))[2]
        return text.rpartition(str(_STAND_INS[1]))[0] if after else text


def _holding(placed: Mapping[Path, Any]) -> Any:
    """The smallest value that has these at their paths."""
    if () in placed:
        return placed[()]
    parts = {
        step: _holding({path[1:]: value for path, value in placed.items() if path[0] == step})
        for step in dict.fromkeys(path[0] for path in placed)
    }
    return list(parts.values()) if 0 in parts else parts


def _fields(schema: Any, root: Schema, path: Path, required: tuple[bool, ...]) -> Iterator[Field]:
    schema = _plainest(schema, root)
    properties, items = schema.get("properties"), schema.get("items")
    if len(path) == _MOST_DEPTH:
        yield Field(path, required, {})
    elif isinstance(properties, Mapping) and properties:
        for key, member in properties.items():
            is_required = key in schema.get("required", ())
            yield from _fields(member, root, (*path, key), (*required, is_required))
    elif isinstance(items, Mapping):
        yield from _fields(items, root, (*path, 0), (*required, True))
    else:
        yield Field(path, required, schema)


def _plainest(schema: Any, root: Schema) -> Schema:
    """With a reference followed, and the first choice of a union taken."""
    for _ in range(_MOST_DEPTH):
        if not isinstance(schema, Mapping):
            break
        own = dict(schema)
        if reference := own.pop("$ref", None):
            inner: Any = root
            for step in str(reference).split("/")[1:]:
                inner = inner.get(step) if isinstance(inner, Mapping) else None
        elif choices := own.pop("anyOf", None) or own.pop("oneOf", None):
            inner = next((one for one in choices if one != {"type": "null"}), None)
        else:
            return own
        schema = {**inner, **own} if isinstance(inner, Mapping) else own
    return {}
