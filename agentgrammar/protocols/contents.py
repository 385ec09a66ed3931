"""What a section holds: free text, text under a pattern, one of some words, or JSON.

Each kind has a `hint` for the prompt, the `openers` that it can start with, and a way to `read`
what was written. The opener `""` means that it may start with anything. A kind `is_open_ended` if a
complete value might still go on, as a number might.
"""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Final, Self

from pydantic import PydanticUserError
from pydantic_core import SchemaError

from agentgrammar.errors import UserError
from agentgrammar.grammar import Grammar, choice
from agentgrammar.tools.choices import Choices, TurnChoices
from agentgrammar.tools.schemas import TypedJson

_NUMBER_OPENERS: Final = tuple("-0123456789")
_JSON_OPENERS: Final = {
    "object": ("{",),
    "array": ("[",),
    "string": ('"',),
    "integer": _NUMBER_OPENERS,
    "number": _NUMBER_OPENERS,
    "boolean": ("true", "false"),
    "null": ("null",),
}


class _Text:
    async def for_turn(self, choices: TurnChoices) -> Self:
        return self

    def read(self, text: str) -> str:
        return text


@dataclass(frozen=True, slots=True)
class AnyText(_Text):
    """Its grammar depends on what is around it."""

    max_tokens: int | None
    openers = None
    is_open_ended = False  # it stops short of the markers that follow it

    @property
    def hint(self) -> str:
        return f"text{brief(self.max_tokens)}"


@dataclass(frozen=True, slots=True)
class Pattern(_Text):
    grammar: Grammar
    hint: str
    openers = ("",)
    is_open_ended = True


@dataclass(frozen=True, slots=True)
class Words:
    """A `Literal`, an enum or `Choices`, written without quotes."""

    choices: Choices
    members: Mapping[str, Any]
    """The value of each word that doesn't stand for itself."""
    openers: tuple[str, ...] = ("",)
    hint: str = ""

    async def for_turn(self, choices: TurnChoices) -> Self:
        allowed = await choices.allowed(self.choices)
        return replace(self, openers=allowed.values, hint=allowed.summary)

    @property
    def grammar(self) -> Grammar:
        return choice(self.openers)

    @property
    def is_open_ended(self) -> bool:
        return "" in self.openers or any(b.startswith(a) for a, b in pairwise(sorted(self.openers)))

    def read(self, text: str) -> Any:
        return self.members.get(text, text)


@dataclass(frozen=True, slots=True)
class Json:
    typed: TypedJson

    async def for_turn(self, choices: TurnChoices) -> Self:
        return replace(self, typed=await self.typed.for_turn(choices))

    @property
    def grammar(self) -> Grammar:
        return self.typed.grammar

    @property
    def hint(self) -> str:
        return f"JSON that fits this schema:\n{json.dumps(self.typed.schema, ensure_ascii=False)}"

    @property
    def openers(self) -> tuple[str, ...]:
        schema = self.typed.schema
        return tuple(sorted(set(_first_characters(schema, dict(schema.get("$defs", {}))))))

    @property
    def is_open_ended(self) -> bool:
        return "0" in self.openers

    def read(self, text: str) -> Any:
        """Raises `ModelRetry` with what is wrong with the value."""
        return self.typed.validate(text)


Content = AnyText | Pattern | Words | Json


def json_content(type_: Any, culprit: str) -> Json:
    try:
        return Json(TypedJson(type_))
    except (PydanticUserError, SchemaError) as error:
        raise UserError(f"{culprit} is {type_!r}, which Pydantic can't read from JSON") from error


def answer_content(output_type: Any) -> AnyText | Json:
    return AnyText(None) if output_type is str else json_content(output_type, "output_type")


def brief(max_tokens: int | None) -> str:
    return "" if max_tokens is None else f", in at most {max_tokens} tokens"


def _first_characters(schema: Mapping[str, Any], unvisited: dict[str, Any]) -> Iterator[str]:
    if "$ref" in schema:
        if (target := unvisited.pop(schema["$ref"].rpartition("/")[2], None)) is not None:
            yield from _first_characters(target, unvisited)
    elif options := schema.get("anyOf") or schema.get("oneOf"):
        for option in options:
            yield from _first_characters(option, unvisited)
    else:
        types = schema.get("type", _JSON_OPENERS)
        for name in [types] if isinstance(types, str) else types:
            yield from _JSON_OPENERS[name]
