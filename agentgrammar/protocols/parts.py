"""A protocol as a tree of parts, which is all that its grammar, prompt and reader work from.

A part is equal only to itself. Its `field` is the dotted path of the field that declared it.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from pydantic import BaseModel

from agentgrammar.protocols.contents import Content


@dataclass(frozen=True, eq=False)
class Thinking:
    field: str
    max_tokens: int | None


@dataclass(frozen=True, eq=False)
class Prose:
    """Free text with no tag."""

    field: str


@dataclass(frozen=True, eq=False)
class Section:
    """A value of the protocol's own."""

    field: str
    content: Content


@dataclass(frozen=True, eq=False)
class Calls:
    field: str
    min: int = 1
    max: int | None = 1
    is_list: bool = False


@dataclass(frozen=True, eq=False)
class Output:
    """The place of the agent's answer."""

    field: str
    max_tokens: int | None = None


@dataclass(frozen=True, eq=False)
class Tagged:
    field: str
    begin: str
    body: "Part"
    end: str


@dataclass(frozen=True, eq=False)
class Group:
    """A protocol class: each of its fields in turn."""

    field: str
    model: type[BaseModel]
    fields: Mapping[str, "Part"]


@dataclass(frozen=True, eq=False)
class Either:
    field: str
    options: tuple["Part", ...]
    optional: bool


@dataclass(frozen=True, eq=False)
class Many:
    field: str
    item: "Part"
    min: int
    max: int | None


Part = Thinking | Prose | Section | Calls | Output | Tagged | Group | Either | Many


def children(part: Part) -> tuple[Part, ...]:
    match part:
        case Tagged():
            return (part.body,)
        case Group():
            return tuple(part.fields.values())
        case Either():
            return part.options
        case Many():
            return (part.item,)
    return ()


def walk(part: Part) -> Iterator[Part]:
    """`part` and all that is under it, in the order that they were declared."""
    yield part
    for child in children(part):
        yield from walk(child)


def name_of(part: Part) -> str:
    """That of its own field, which is what events call it."""
    return part.field.rpartition(".")[2]


def holds(part: Part, kind: type[Part]) -> bool:
    return any(isinstance(inner, kind) for inner in walk(part))


def can_skip(part: Part) -> bool:
    """Whether a turn may leave `part` out."""
    match part:
        case Calls() | Many():
            return part.min == 0
        case Tagged():
            return not part.begin and not part.end and can_skip(part.body)
        case Group():
            return all(map(can_skip, children(part)))
        case Either():
            return part.optional or any(map(can_skip, part.options))
    return False
