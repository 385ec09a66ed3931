"""Reads a protocol class's annotations into parts.

A type is *structure* if a `Think`, `Tag`, `ToolCall` or `Answer` lies somewhere in it. Under a tag,
any other type is one value. With no tag, a union is always a choice and a list a repetition.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from enum import EnumType
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    PlainValidator,
    WrapValidator,
)
from pydantic.fields import FieldInfo

from agentgrammar.errors import UserError
from agentgrammar.events import ToolCall
from agentgrammar.grammar.nodes import NOTHING
from agentgrammar.grammar.regular.flavours import Flavour, as_pydantic_reads, flavoured
from agentgrammar.grammar.regular.free_text import matching_text
from agentgrammar.protocols.contents import AnyText, Content, Pattern, Words, json_content
from agentgrammar.protocols.markers import Answer, Tag, Think
from agentgrammar.protocols.parts import (
    Calls,
    Either,
    Group,
    Many,
    Output,
    Part,
    Prose,
    Section,
    Tagged,
    Thinking,
)
from agentgrammar.tools.choices import Choices, fixed_values

# These run when the turn is validated, so a section's own value must not go through them too.
_VALIDATORS = (AfterValidator, BeforeValidator, PlainValidator, WrapValidator)

Outer = tuple[type[BaseModel], ...]
"""The classes that enclose a field."""


def read_class(model: type[BaseModel], path: str = "", outer: Outer = ()) -> Group:
    if model in outer:
        raise UserError(f"{path!r} holds a {model.__name__} within itself; use a list instead")
    fields = {
        name: _part(f"{path}.{name}".lstrip("."), info.annotation, info.metadata, (*outer, model))
        for name, info in _fields(model).items()
    }
    return Group(path, model, fields)


def _fields(model: type[BaseModel]) -> dict[str, FieldInfo]:
    if model.model_rebuild(raise_errors=False) is False:
        raise UserError(f"an annotation of {model.__name__} names a type that isn't defined yet")
    return model.model_fields


def _part(field: str, annotation: Any, inherited: Sequence[Any], outer: Outer) -> Part:
    type_, own = _unwrapped(annotation)
    metadata = [*own, *inherited]
    markers = [item for item in metadata if item is Think or isinstance(item, Think | Tag)]
    if len(markers) > 1:
        raise UserError(f"{field!r} has more than one Think or Tag")
    if Think in markers:
        raise UserError(f"{field!r} has the class Think; write Think()")
    members = _members(type_)
    if NoneType in members and len(members) > 1:
        rest = Union[tuple(m for m in members if m is not NoneType)]  # type: ignore[valid-type]  # noqa: UP007
        return Either(field, (_option(_part(field, rest, metadata, outer)),), optional=True)
    if not markers:
        return _untagged(field, type_, metadata, outer)

    marker = markers[0]
    metadata.remove(marker)
    if isinstance(marker, Think):
        if type_ is not str or _is_constrained(metadata):
            raise UserError(f"{field!r} has Think, so it must be a str with no constraints")
        return Thinking(field, marker.max_tokens)
    assert isinstance(marker, Tag)
    body: Part
    if type_ is Answer:
        body = Output(field, marker.max_tokens)
    elif _is_structure(type_, set()):
        body = _untagged(field, type_, metadata, outer)
    else:
        body = Section(field, _content(field, type_, metadata, marker, outer))
    is_free = isinstance(body, Section) and isinstance(body.content, AnyText)
    if marker.max_tokens is not None and not (is_free or type_ is Answer):
        raise UserError(f"{field!r} has max_tokens, which only free text can have")
    return Tagged(field, marker.begin, body, marker.end)


def _untagged(field: str, type_: Any, metadata: list[Any], outer: Outer) -> Part:
    if type_ is ToolCall:
        return Calls(field)
    if type_ is Answer:
        return Output(field)
    if len(members := _members(type_)) > 1:
        options = (_option(_part(field, member, metadata, outer)) for member in members)
        return Either(field, tuple(options), optional=False)
    if get_origin(type_) is list:
        return _list(field, get_args(type_)[0], metadata, outer)
    if _is_structure(type_, set()):
        if not _is_model(type_):
            raise UserError(
                f"{field!r} has the type {type_!r}; parts of a turn nest only in lists, unions "
                "and Pydantic models"
            )
        return read_class(type_, field, outer)
    content = _content(field, type_, metadata, Tag("", ""), outer)
    return Prose(field) if isinstance(content, AnyText) else Section(field, content)


def _list(field: str, item_type: Any, metadata: list[Any], outer: Outer) -> Calls | Many:
    least, most = _constraint(metadata, "min_length") or 0, _constraint(metadata, "max_length")
    if most is not None and most < max(least, 1):
        raise UserError(f"{field!r} has max_length={most}, which leaves no room for its items")
    item = _part(field, item_type, (), outer)
    if isinstance(item, Calls) and not item.is_list:
        return Calls(field, least, most, is_list=True)
    return Many(field, item, least, most)


def _option(part: Part) -> Part:
    """A list in a union has an item, or else writing nothing would choose it."""
    return replace(part, min=max(part.min, 1)) if isinstance(part, Calls | Many) else part


def _content(field: str, type_: Any, metadata: list[Any], tag: Tag, outer: Outer) -> Content:
    if type_ is str:
        choices = next((item for item in metadata if isinstance(item, Choices)), None)
        if choices:
            fixed = fixed_values(choices)
            return Words(choices, {}, fixed.values if fixed else ("",))
        if _is_constrained(metadata):
            return _pattern(field, metadata, tag.end, outer[-1].model_config.get("regex_engine"))
        return AnyText(tag.max_tokens)
    members = {}
    if get_origin(type_) is Literal or isinstance(type_, EnumType):
        members = {getattr(one, "value", one): one for one in get_args(type_) or type_}
    if members and all(isinstance(word, str) for word in members):
        return Words(Choices(members), members, tuple(members))
    constraints = [item for item in metadata if not isinstance(item, _VALIDATORS)]
    constrained = Annotated[type_, *constraints] if constraints else type_
    return json_content(constrained, f"the type of {field!r}")


def _pattern(field: str, metadata: list[Any], end: str, engine: Flavour | None) -> Pattern:
    given = _constraint(metadata, "pattern")
    pattern, flavour = as_pydantic_reads(given or "", engine)
    least, most = _constraint(metadata, "min_length") or 0, _constraint(metadata, "max_length")
    grammar = matching_text(flavoured(pattern, flavour), end, least, most)
    if grammar is NOTHING:
        raise UserError(f"no text fits the constraints of {field!r} without holding {end!r}")
    hint = "text" if given is None else f"text that matches {pattern}"
    if least or most is not None:
        hint += f", of {least} {'or more' if most is None else f'to {most}'} characters"
    return Pattern(grammar, hint)


def _is_constrained(metadata: list[Any]) -> bool:
    names = ("pattern", "min_length", "max_length")
    return any(isinstance(item, Choices) for item in metadata) or any(
        _constraint(metadata, name) is not None for name in names
    )


def _constraint(metadata: list[Any], name: str) -> Any:
    """The last that is given, as in Pydantic."""
    values = (getattr(item, name, None) for item in reversed(metadata))
    return next((value for value in values if value is not None), None)


def _unwrapped(annotation: Any) -> tuple[Any, list[Any]]:
    """The bare type and its metadata, with each `Field` replaced by its constraints."""
    if hasattr(annotation, "__value__"):  # a `type` statement
        return _unwrapped(annotation.__value__)
    if get_origin(annotation) is not Annotated:
        return annotation, []
    inner, *items = get_args(annotation)
    type_, metadata = _unwrapped(inner)
    for item in items:
        metadata += item.metadata if isinstance(item, FieldInfo) else [item]
    return type_, metadata


def _members(type_: Any) -> tuple[Any, ...]:
    return get_args(type_) if get_origin(type_) in (Union, UnionType) else (type_,)


def _is_model(type_: Any) -> bool:
    return isinstance(type_, type) and issubclass(type_, BaseModel)


def _is_structure(item: Any, seen: set[int]) -> bool:
    """`seen` keeps a recursive type from being followed for ever."""
    if item is ToolCall or item is Answer or item is Think or isinstance(item, Think | Tag):
        return True
    if id(item) in seen:
        return False
    seen.add(id(item))
    return any(_is_structure(inner, seen) for inner in _inside(item))


def _inside(item: Any) -> Iterator[Any]:
    if _is_model(item):
        for info in _fields(item).values():
            yield from (info.annotation, *info.metadata)
    elif hasattr(item, "__value__"):
        yield item.__value__
    else:
        yield from get_args(item)
