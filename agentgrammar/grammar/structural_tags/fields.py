"""Typed access to the fields of one JSON object, with errors that give the path to the culprit."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Final, TypeVar

from agentgrammar.errors import GrammarError, UnsupportedSchemaError
from agentgrammar.grammar.checks import MAX_COUNT, checked_text
from agentgrammar.grammar.structural_tags.limits import CHARACTERS_PER_STEP, TagFuel

_T = TypeVar("_T")
_KINDS: Final = {str: "a string", int: "a whole number", bool: "true or false"}
_OBJECT_COST: Final = 16
_ITEM_COST: Final = 3


class Fields:
    """A field that is `null` counts as left out, as Pydantic writes it.

    All that is read is charged to `fuel`, each time: one object may stand in many places.
    """

    def __init__(self, raw: object, path: str, fuel: TagFuel) -> None:
        if not isinstance(raw, Mapping):
            raise GrammarError(f"{path}: expected an object, not {type(raw).__name__}")
        fuel.spend(_OBJECT_COST)
        self.path: Final = path
        self.fuel: Final = fuel
        self._raw: Mapping[str, object] = raw
        self._unread = {name for name, value in raw.items() if value is not None}

    def __contains__(self, name: str) -> bool:
        return self._raw.get(name) is not None

    def is_null(self, name: str) -> bool:
        return name in self._raw and name not in self

    def raw(self, name: str) -> object:
        if name not in self:
            raise GrammarError(f"{self.path}: the field {name!r} is missing")
        self._unread.discard(name)
        return self._raw[name]

    def get(self, name: str, kind: type[_T], default: _T | None = None) -> _T:
        if default is not None and name not in self:
            return default
        return self.checked(self.raw(name), kind, name)

    def bound(self, name: str) -> int | None:
        """An optional upper bound. XGrammar's go higher than ours, but no text does."""
        if name not in self:
            return None
        if (bound := self.get(name, int)) < 0:
            raise self.error(name, "must not be negative")
        return min(bound, MAX_COUNT)

    def child(self, name: str) -> "Fields":
        return self.nested(self.raw(name), name)

    def nested(self, value: object, at: str) -> "Fields":
        return Fields(value, f"{self.path}/{at}", self.fuel)

    def items(self, name: str, *, required: bool = True) -> list[tuple[str, object]]:
        """The items of a list, each after its relative path. A required list has at least one."""
        if not required and name not in self:
            return []
        values = self.raw(name)
        if not isinstance(values, list | tuple):
            raise self.error(name, f"expected a list, not {type(values).__name__}")
        if required and not values:
            raise self.error(name, "must not be empty")
        self.fuel.spend(_ITEM_COST * len(values))
        return [(f"{name}/{index}", value) for index, value in enumerate(values)]

    def children(self, name: str) -> list["Fields"]:
        return [self.nested(value, at) for at, value in self.items(name)]

    def markers(self, name: str, *, required: bool = False) -> list[str]:
        return [self.marker(value, at) for at, value in self.items(name, required=required)]

    def tokens(self, name: str, *, required: bool = False) -> list[int | str]:
        return [self.token(value, at) for at, value in self.items(name, required=required)]

    def checked(self, value: object, kind: type[_T], at: str) -> _T:
        if not isinstance(value, kind) or (kind is int and isinstance(value, bool)):
            raise self.error(at, f"expected {_KINDS[kind]}, not {type(value).__name__}")
        if isinstance(value, str):
            self.fuel.spend(len(value) // CHARACTERS_PER_STEP)
            checked_text(value, f"{self.path}/{at}")
        return value

    def marker(self, value: object, at: str) -> str:
        if not (marker := self.checked(value, str, at)):
            raise self.error(at, "must not be empty")
        return marker

    def token(self, value: object, at: str) -> int | str:
        if isinstance(value, str):
            return self.marker(value, at)
        if type(value) is not int or not 0 <= value <= MAX_COUNT:
            raise self.error(at, "expected a token's id or its spelling")
        return value

    def check_all_read(self) -> None:
        """A field that we don't know may be a constraint, or a misspelt one."""
        if self._unread:
            raise self.error(min(map(str, self._unread)), "this field is not known")

    def error(self, at: str, problem: str) -> GrammarError:
        return GrammarError(f"{self.path}/{at}: {problem}")

    @contextmanager
    def blaming(self, name: str) -> Iterator[None]:
        """Puts the path of a field in front of the errors that its value causes."""
        try:
            yield
        except UnsupportedSchemaError as error:
            raise UnsupportedSchemaError(error.reason, self.inside(name, error.path)) from None
        except GrammarError as error:
            raise type(error)(f"{self.path}/{name}: {error}") from None

    def inside(self, name: str, pointer: str) -> str:
        return f"{self.path}/{name}{pointer.removeprefix('#')}"
