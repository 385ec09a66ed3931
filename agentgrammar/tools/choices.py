"""`Choices`: a string from a set that may be too large to show, and may change each turn.

A type is declared once and shared by concurrent runs, so it can't hold a turn's values. Its JSON
Schema holds a placeholder, which is filled in for the turn, and its validator finds the values in
a context variable, which leaves Pydantic's validation context to the user.
"""

import inspect
import json
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from enum import EnumType
from typing import Any, Final, TypeVar

from pydantic import GetCoreSchemaHandler, GetJsonSchemaHandler
from pydantic.json_schema import JsonSchemaValue
from pydantic_core import CoreSchema, PydanticCustomError, core_schema

from agentgrammar.checks import check_count
from agentgrammar.context import RunContext
from agentgrammar.errors import UserError
from agentgrammar.grammar.schema.limits import TrustedEnum
from agentgrammar.grammar.schema.loosening import NEAREST, SHOWN
from agentgrammar.tools.invocation import evaluate

T = TypeVar("T")

Source = Callable[[RunContext[Any]], Iterable[str] | Awaitable[Iterable[str]]]

_PLACEHOLDER: Final = "x-agentgrammar-choices"
_FOUND: Final[ContextVar[list["Choices"] | None]] = ContextVar("found", default=None)
_IN_FORCE: Final[ContextVar[Mapping["Choices", "Allowed"]]] = ContextVar("in_force")


class EmptyChoices(UserError):
    """Nothing can be chosen. That disables a tool, and is a mistake anywhere else."""


class Choices:
    """`Annotated[str, Choices(...)]` limits a parameter, an answer or a section to some strings.

    Args:
        values_or_function: The strings, or a sync or async function of `RunContext` that returns
            them and is called each turn.
        show: How many of them a prompt or a retry message may list.
    """

    def __init__(self, values_or_function: Iterable[str] | Source, show: int = 20) -> None:
        check_count("show", -1 if show is None else show, least=0)
        self._show = show
        self._source: Allowed | Source
        if callable(values_or_function) and not isinstance(values_or_function, EnumType):
            _check_takes_context(values_or_function)
            self._source = values_or_function
        else:
            self._source = Allowed(values_or_function, show, "Choices takes")

    def __repr__(self) -> str:
        if isinstance(self._source, Allowed):
            return f"Choices(<{len(self._source.values)} values>)"
        return f"Choices({getattr(self._source, '__name__', self._source)})"

    def __deepcopy__(self, memo: object) -> "Choices":
        return self  # a turn's values are found by identity

    def __get_pydantic_core_schema__(self, type_: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        if type_ not in (str, str | None):
            raise UserError(
                f"Choices limits a str, not {type_!r}; for several, "
                "write list[Annotated[str, Choices(...)]]"
            )
        return core_schema.no_info_after_validator_function(self._validate, handler(type_))

    def __get_pydantic_json_schema__(
        self, schema: CoreSchema, handler: GetJsonSchemaHandler
    ) -> JsonSchemaValue:
        whole = handler(schema)
        string = next((s for s in whole.get("anyOf", ()) if s.get("type") == "string"), whole)
        if (found := _FOUND.get()) is not None:
            if self not in found:
                found.append(self)
            string[_PLACEHOLDER] = [*string.get(_PLACEHOLDER, ()), found.index(self)]
        elif allowed := fixed_values(self):
            string["enum"] = list(allowed.values)
        return whole

    def _validate(self, value: str | None) -> str | None:
        # Outside a turn, as when the user builds the model, computed values are unknown.
        allowed = _IN_FORCE.get({}).get(self) or fixed_values(self)
        if value is None or allowed is None or value in allowed:
            return value
        raise PydanticCustomError("choices", "Input should be {what}", {"what": allowed.summary})


class Allowed:
    """What one `Choices` allows in one turn."""

    def __init__(self, values: Any, show: int, subject: str) -> None:
        if isinstance(values, str | bytes) or not isinstance(values, Iterable):
            raise UserError(f"{subject} a collection of strings, not {values!r:.80}")
        listed = list(values)
        _check_strings(listed, subject)
        # A set's order differs between processes, and so would the prompt.
        ordered = sorted(listed) if isinstance(values, set | frozenset) else listed
        self._members = dict.fromkeys(map(str.__str__, ordered))
        self.values: Final = tuple(self._members)
        self.shown: Final = self.values[:show]

    def __contains__(self, value: object) -> bool:
        return value in self._members

    @property
    def summary(self) -> str:
        """For a prompt or a retry message: `one of "a", "b"`, with at most `show` values."""
        listed = ", ".join(json.dumps(value, ensure_ascii=False) for value in self.shown)
        if listed and self.shown == self.values:
            return f"one of {listed}"
        return f"one of {len(self.values)} known values" + (listed and f", such as {listed}")


class TurnChoices:
    """The values of every `Choices` in one turn. A function is called once, however often used."""

    def __init__(self, context: RunContext[Any]) -> None:
        self.context: Final = context
        self._known: dict[Choices, Allowed] = {}

    async def allowed(self, choices: Choices) -> Allowed:
        """Raises `EmptyChoices` if there is no value."""
        if choices not in self._known:
            found = await evaluate(choices._source, self.context, repr(choices))
            if not isinstance(found, Allowed):
                found = Allowed(found, choices._show, f"the function of {choices!r} must return")
            self._known[choices] = found
        if not self._known[choices].values:
            raise EmptyChoices(f"{choices!r} is empty, so the model would have nothing to write")
        return self._known[choices]


def fixed_values(choices: Choices) -> Allowed | None:
    return choices._source if isinstance(choices._source, Allowed) else None


@contextmanager
def placeholders() -> Iterator[list[Choices]]:
    """Schemas generated inside hold placeholders, for the `Choices` gathered in the list."""
    found: list[Choices] = []
    with _setting(_FOUND, found):
        yield found


@contextmanager
def in_force(allowed: Mapping[Choices, Allowed]) -> Iterator[None]:
    """Validation inside holds each `Choices` to these values."""
    with _setting(_IN_FORCE, allowed):
        yield


def filled(schema: Any, allowed: list[Allowed | None], *, shorten: bool) -> Any:
    """`schema` with values for its placeholders. `None` leaves any string allowed.

    With `shorten` it is for a prompt, and has neither whole large sets nor our own keywords.
    """
    if isinstance(schema, list):
        return [filled(item, allowed, shorten=shorten) for item in schema]
    if not isinstance(schema, dict):
        return schema
    result = {k: filled(v, allowed, shorten=shorten) for k, v in schema.items()}
    for one in filter(None, (allowed[index] for index in result.pop(_PLACEHOLDER, ()))):
        if shorten and one.shown != one.values:
            # An `enum` would say that there are no others, and templates leave out `examples`.
            note = f"It is {one.summary}."
            result["description"] = f"{result.get('description', '')} {note}".lstrip()
        else:
            result["enum"] = TrustedEnum(v for v in result.get("enum", one.values) if v in one)
            if one.shown != one.values:
                result[SHOWN] = len(one.shown)
    if shorten and result.get(NEAREST) is True:
        del result[NEAREST]
    return result


@contextmanager
def _setting(variable: ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def _check_strings(values: list[Any], subject: str) -> None:
    for value in values:
        if not isinstance(value, str):
            raise UserError(f"{subject} strings, and {value!r:.80} is not one")
        try:
            value.encode()
        except UnicodeEncodeError:
            raise UserError(f"{subject} text, and {value!r:.80} has a lone surrogate") from None


def _check_takes_context(function: Callable[..., Any]) -> None:
    try:
        inspect.signature(function).bind(None)
    except TypeError:
        raise UserError("the function of a Choices takes one argument, the RunContext") from None
    except ValueError:  # some builtins have no signature
        return
