"""`@protocol`, and the checks that a protocol must pass before any run.

A protocol is checked by itself where it is decorated, and again by each agent that takes it, since
whether the answer can be told from its neighbours depends on the agent's `output_type`.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import is_dataclass
from types import new_class
from typing import TypeVar, cast, dataclass_transform

from pydantic import BaseModel, Field, PydanticUserError

from agentgrammar.errors import UnsupportedSchemaError, UserError
from agentgrammar.protocols.acts import ANSWER, CALL, acts_of
from agentgrammar.protocols.annotations import read_class
from agentgrammar.protocols.boundaries import free_text_excludes
from agentgrammar.protocols.contents import AnyText, Content
from agentgrammar.protocols.parts import Calls, Group, Many, Output, Part, holds, walk

T = TypeVar("T")


@dataclass_transform(kw_only_default=True, field_specifiers=(Field,))
def protocol(cls: type[T]) -> type[T]:
    """Make a plain annotated class a Pydantic model of a turn, and check it now."""
    if not isinstance(cls, type):
        raise UserError(f"@protocol decorates a class, not {cls!r}")
    with _declaring(cls):
        model = cls if issubclass(cls, BaseModel) else _as_model(cls)
        # Postponed annotations may name the locals of the function that defines the class.
        model.model_rebuild(raise_errors=False, _types_namespace=sys._getframe(1).f_locals)
    checked_parts(model, None)
    return cast(type[T], model)


def checked_parts(model: type, answer: Content | None) -> tuple[Group, dict[Part, tuple[str, ...]]]:
    """The parts of a protocol, and what each free text excludes. `answer` is the agent's."""
    if not (isinstance(model, type) and issubclass(model, BaseModel)):
        raise UserError(f"protocol must be a Pydantic class or a @protocol class, not {model!r}")
    with _declaring(model):
        root = read_class(model)
        excludes = free_text_excludes(root, answer)
        _check_acts(root)
        for part in walk(root) if not isinstance(answer, AnyText | None) else ():
            if isinstance(part, Output) and part.max_tokens is not None:
                raise UserError(f"{part.field!r} has max_tokens, so output_type must be str")
    return root, excludes


def _as_model(cls: type) -> type[BaseModel]:
    if is_dataclass(cls):
        raise UserError("it becomes a Pydantic model, so leave out @dataclass")
    body = {
        name: item for name, item in vars(cls).items() if name not in ("__dict__", "__weakref__")
    }
    body["__qualname__"] = cls.__qualname__
    bases = (*(base for base in cls.__bases__ if base is not object), BaseModel)
    try:
        return new_class(cls.__name__, bases, exec_body=lambda namespace: namespace.update(body))
    except PydanticUserError as error:
        raise UserError(f"Pydantic can't make a model of it: {error.message}") from error


def _check_acts(root: Group) -> None:
    answers = [part.field for part in walk(root) if isinstance(part, Output)]
    calls = [part.field for part in walk(root) if isinstance(part, Calls)]
    if not answers:
        raise UserError(f"it can't ever answer, since none of {list(root.fields)} holds an Answer")
    for part in walk(root):
        if isinstance(part, Many) and holds(part, Output):
            raise UserError(f"{part.field!r} is a list that holds Answer, and a turn has only one")
    acts = acts_of(root)
    remedy = "make them alternatives, as in `list[ToolCall] | Answer`"
    if ANSWER not in acts:
        raise UserError(
            f"it can't ever answer, since a turn that answers does nothing else, and "
            f"{answers + calls} come together; {remedy}"
        )
    if calls and CALL not in acts:
        raise UserError(f"{calls} can't ever call a tool, since {answers} must answer; {remedy}")


@contextmanager
def _declaring(cls: type) -> Iterator[None]:
    """Adds the protocol's name to the errors of its declaration."""
    try:
        yield
    except UnsupportedSchemaError as error:
        reason = f"{error.reason} (in protocol {cls.__name__})"
        raise UnsupportedSchemaError(reason, error.path) from None
    except UserError as error:
        raise type(error)(f"protocol {cls.__name__}: {error}") from error.__cause__
