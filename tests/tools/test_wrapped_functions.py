"""Tools made from other tools, from class members, and from annotations that are hard to read."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import pytest
from pydantic import AliasChoices, AliasPath, BaseModel, Field
from typing_extensions import TypeAliasType

from agentgrammar import RunContext, UserError, tool
from agentgrammar.tools import Choices
from agentgrammar.tools.declaration import as_tool, bind
from agentgrammar.tools.spec import arguments_type

if TYPE_CHECKING:
    from sqlite3 import Connection

Context = TypeAliasType("Context", RunContext[int])


def called(function, arguments, deps=None):
    declared = as_tool(function)
    return bind(
        declared, arguments_type(declared.spec).validate(arguments), RunContext(deps=deps)
    )()


@tool(name="rm", requires_approval=True, timeout=5)
def remove(path: str, root: str = "/") -> str:
    """Remove a file."""
    return root + path


def logged(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return f"logged {function(*args, **kwargs)}"

    return wrapper


@pytest.mark.parametrize(
    ("derived", "result"),
    [
        (tool(remove, retries=3), "/a"),
        (logged(remove), "logged /a"),
        (functools.partial(remove, root="srv/"), "srv/a"),
    ],
)
def test_a_tool_made_from_another_keeps_its_options(derived, result):
    declared = as_tool(derived)
    assert (declared.name, declared.requires_approval, declared.timeout) == ("rm", True, 5)
    assert called(derived, '{"path": "a"}') == result


def test_an_option_given_again_replaces_it_in_the_copy_alone():
    relaxed = tool(remove, name="unlink", requires_approval=False)
    assert (relaxed.name, relaxed.requires_approval) == ("unlink", False)
    assert (remove.name, remove.requires_approval) == ("rm", True)


class Shelf:
    label = "shelf"

    class Book(BaseModel):
        title: str

    @tool
    @classmethod
    def describe(cls, n: int) -> str:
        return f"{cls.label} {n}"

    @tool
    @staticmethod
    def double(n: int) -> int:
        return 2 * n

    def list(self, books: list[Book]) -> str:
        return books[0].title


class Rack(Shelf):
    label = "rack"


def test_class_and_static_methods_bind_as_in_python():
    assert called(Rack.describe, '{"n": 1}') == "rack 1"
    assert called(Shelf().describe, '{"n": 1}') == "shelf 1"
    assert called(Shelf.double, '{"n": 2}') == called(Shelf().double, '{"n": 2}') == 4


def test_a_bound_method_may_name_a_nested_class():
    assert called(Rack().list, '{"books": [{"title": "Emma"}]}') == "Emma"


def test_a_local_class_may_name_another():
    @dataclass
    class Leaf:
        n: int

    @dataclass
    class Branch:
        leaves: list[Leaf]

    def first(branch: Branch):
        return branch.leaves[0]

    assert called(first, '{"branch": {"leaves": [{"n": 1}]}}') == Leaf(1)


def bare(ctx: RunContext, n: int):
    return ctx.deps + n


def aliased(ctx: Context, n: int):
    return ctx.deps + n


def optional(ctx: RunContext[int] | None, n: int):
    return ctx.deps + n


def only_for_type_checkers(ctx: RunContext[Connection], n: int):
    return ctx.deps + n


@pytest.mark.parametrize("function", [bare, aliased, optional, only_for_type_checkers])
def test_the_context_is_hidden_however_it_is_spelled(function):
    assert list(tool(function).parameters["properties"]) == ["n"]
    assert called(function, '{"n": 1}', deps=10) == 11


def test_numpy_parameters_may_share_a_description():
    def move(x: int, y: int):
        """Move.

        Parameters
        ----------
        x, y : int
            In pixels.
        """

    described = tool(move).parameters["properties"]
    assert described["x"]["description"] == described["y"]["description"] == "In pixels."


def test_the_model_writes_the_first_plain_alias():
    def send(to: Annotated[str, Field(validation_alias=AliasChoices("recipient", "dest"))]):
        return to

    assert list(tool(send).parameters["properties"]) == ["recipient"]
    assert called(send, '{"recipient": "Ada"}') == "Ada"


def same_key(culprit: Annotated[int, Field(alias="ok")], ok: int): ...
def by_path(ok: int, culprit: Annotated[int, Field(validation_alias=AliasPath("a", 0))]): ...
def bad_pattern(ok: int, culprit: Annotated[str, Field(pattern="(")]): ...
def impossible(ok: int, culprit: Annotated[int, Field(gt=5, lt=3)]): ...
def choices_of_int(ok: int, culprit: Annotated[int, Choices(["1"])]): ...
def choices_uncalled(ok: int, culprit: Annotated[str, Choices]): ...
def choices_as_default(ok: int, culprit: str = Choices(["a"])): ...


@pytest.mark.parametrize(
    "function",
    [
        same_key,
        by_path,
        bad_pattern,
        impossible,
        choices_of_int,
        choices_uncalled,
        choices_as_default,
    ],
)
def test_a_parameter_that_no_model_could_fill_fails_by_name(function):
    with pytest.raises(UserError, match=f"tool '{function.__name__}'.*'culprit'"):
        tool(function)
