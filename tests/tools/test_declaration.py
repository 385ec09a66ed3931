"""Declaring tools: what a signature and a docstring become, and what is refused."""

from __future__ import annotations

import enum
import functools
import inspect
import socket
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import pytest
from pydantic import BaseModel, Field
from typing_extensions import TypedDict

from agentgrammar import (
    Agent,
    AgentRunError,
    ModelError,
    RunContext,
    Tool,
    UnsupportedSchemaError,
    UserError,
    tool,
)
from agentgrammar.events import ToolCall, ToolResult
from agentgrammar.models import ScriptedModel
from tests.scripts import call, events_of, only


async def result_of(function, text, **options):
    agent = Agent(ScriptedModel([text, "Done."]), tools=[function])
    [result] = only(ToolResult, await events_of(agent, **options))
    return result


DOCSTRINGS = {
    "google": "Find a city.\n\nSlowly.\n\nArgs:\n    name: Its name.\n\nReturns:\n    A place.",
    "numpy": "Find a city.\n\nSlowly.\n\nParameters\n----------\nname : str\n    Its name.",
    "sphinx": "Find a city.\n\nSlowly.\n\n:param name: Its name.\n:returns: A place.",
}


@pytest.mark.parametrize("style", DOCSTRINGS)
def test_the_docstring_describes_the_tool_and_its_parameters(style):
    def find(name: str, limit: int = 3): ...

    find.__doc__ = DOCSTRINGS[style]
    declared = tool(find)
    assert (declared.name, declared.description) == ("find", "Find a city.\n\nSlowly.")
    assert declared.parameters == {
        "type": "object",
        "properties": {
            "name": {"type": "string", "description": "Its name."},
            "limit": {"type": "integer", "default": 3},
        },
        "required": ["name"],
    }


@pytest.mark.parametrize("docstring", [None, "", ":", "Args:\nbroken", ":param:\n@\n---\n:: :"])
def test_a_missing_or_odd_docstring_is_no_error(docstring):
    def find(name: str): ...

    find.__doc__ = docstring
    assert tool(find).parameters["properties"] == {"name": {"type": "string"}}


def test_a_field_comes_before_the_docstring():
    @tool
    def find(a: Annotated[int, Field(description="A.")], b: int = Field(1, description="B.", gt=0)):
        """Find.

        Args:
            a: Not this.
            b: Nor this.
        """

    assert find.parameters["properties"] == {
        "a": {"type": "integer", "description": "A."},
        "b": {"type": "integer", "description": "B.", "default": 1, "exclusiveMinimum": 0},
    }


def test_the_function_stays_callable():
    @tool(name="sum", description="Sums.")
    def add(a: int, b: int = 1) -> int:
        """Add."""
        return a + b

    assert (add(2), add(2, b=5)) == (3, 7)
    assert (add.name, add.description, add.__name__, add.__doc__) == ("sum", "Sums.", "add", "Add.")
    assert list(inspect.signature(add).parameters) == ["a", "b"]


async def test_arguments_arrive_as_their_types_even_local_and_postponed():
    class Colour(enum.Enum):
        RED = "red"

    class Point(BaseModel):
        x: int

    @dataclass
    class Size:
        width: float

    class Style(TypedDict):
        bold: bool

    def draw(colour: Colour, at: list[Point], size: Size, style: Style, pair: tuple[int, str]):
        return colour, at, size, style, pair

    text = call(
        "draw", colour="red", at=[{"x": 1}], size={"width": 2}, style={"bold": True}, pair=[1, "a"]
    )
    expected = (Colour.RED, [Point(x=1)], Size(2), {"bold": True}, (1, "a"))
    assert (await result_of(draw, text)).content == expected


async def test_awkward_names_and_kinds_of_parameter_work():
    unset = object()

    def query(
        json: int,
        /,
        _id: int,
        model_config: int,
        json_: int,
        *,
        from_: Annotated[int, Field(alias="from")],
        default: Any = unset,
    ):
        return [json, _id, model_config, json_, from_, default is unset]

    text = call("query", json=1, _id=2, model_config=3, json_=4, **{"from": 5})
    assert (await result_of(query, text)).content == [1, 2, 3, 4, 5, True]


async def test_methods_work_decorated_or_not():
    class Counter:
        def __init__(self, total):
            self.total = total

        @tool
        def add(self, context: RunContext[int], n: int) -> int:
            return self.total + n + context.deps

        async def subtract(self, n: int) -> int:
            return self.total - n

    ten, twenty = Counter(10).add, Counter(20).add
    assert list(ten.parameters["properties"]) == ["n"]
    assert twenty(RunContext(deps=0), 1) == 21
    assert (await result_of(ten, call("add", n=1), deps=100)).content == 111
    assert (await result_of(Counter(10).subtract, call("subtract", n=1))).content == 9
    with pytest.raises(UserError, match="'add' is a method"):
        Agent(ScriptedModel([]), tools=[Counter.add])


async def test_what_a_partial_fixes_is_hidden_from_the_model():
    @functools.cache
    def read(path: str, root: str) -> str:
        return f"{root}/{path}"

    fixed = tool(functools.partial(read, root="srv"))
    assert list(fixed.parameters["properties"]) == ["path"]
    assert (await result_of(fixed, call("read", path="a"))).content == "srv/a"


async def test_a_tool_that_exits_ends_its_run_and_not_the_event_loop():
    def leave():
        raise SystemExit(2)

    with pytest.raises(AgentRunError, match=r"tool 'leave' failed.*tried to exit"):
        await result_of(leave, call("leave"))


class Inner(BaseModel):
    x: int


@pytest.mark.parametrize(
    "arguments",
    [
        {"unit": "K", "inner": {"x": 1}},
        {"unit": "C"},
        {"unit": "C", "inner": {"x": "1"}},
        {"unit": "C", "inner": {"x": 1}, "extra": 1},
        {"unit": "C", "inner": {"x": 1, "extra": 1}},
    ],
)
async def test_the_grammar_forbids_arguments_that_do_not_fit(arguments):
    def measure(unit: Literal["C", "F"], inner: Inner): ...

    with pytest.raises(ModelError, match="the grammar forbids"):
        await result_of(measure, call("measure", **arguments))


def untyped(ok: int, culprit): ...
def unresolved(ok: int, culprit: Missing): ...  # noqa: F821
def not_json(ok: int, culprit: socket.socket): ...
def no_schema(ok: int, culprit: Callable[[], int]): ...
def variadic(*culprit: int): ...
def keywords(**culprit: int): ...
def late_context(ok: int, culprit: RunContext[int]): ...


@pytest.mark.parametrize(
    "function", [untyped, unresolved, not_json, no_schema, variadic, keywords, late_context]
)
def test_a_bad_parameter_fails_at_once_by_name(function):
    with pytest.raises(UserError, match=f"tool '{function.__name__}'.*'culprit'"):
        tool(function)


def test_a_bad_declaration_says_what_is_wrong():
    def fine() -> Missing: ...  # noqa: F821 (a return type is never read)

    def generator():
        yield

    for declare, complaint in [
        (lambda: tool(generator), "generator"),
        (lambda: tool(lambda: 1), "pass name="),
        (lambda: tool(fine, name='a"b'), "its name"),
        (lambda: tool(fine, timeout=0), "timeout"),
        (lambda: tool(fine, retries=-1), "retries"),
        (lambda: tool(fine, enabled="yes"), "enabled"),
        (lambda: tool("fine"), r"@tool\(name='fine'\)"),
        (lambda: tool(3), "function or method"),
        (lambda: Agent(ScriptedModel([]), tools=[fine, fine]), "two tools are named 'fine'"),
    ]:
        with pytest.raises(UserError, match=complaint):
            declare()


class TestRawSchemas:
    SCHEMA = {"properties": {"n": {"type": "integer", "maximum": 9}}, "required": ["n"]}  # noqa: RUF012

    def square(self):
        return Tool.from_schema("square", "Square it.", self.SCHEMA, lambda n: n * n)

    async def test_the_function_gets_keywords_and_the_event_a_dict(self):
        agent = Agent(ScriptedModel([call("square", n=3), "9"]), tools=[self.square()])
        events = await events_of(agent)
        assert only(ToolCall, events)[0].args == {"n": 3}
        assert only(ToolResult, events)[0].content == 9

    async def test_the_schema_is_enforced(self):
        with pytest.raises(ModelError):
            await result_of(self.square(), call("square", n=10))

    async def test_a_key_that_only_the_schema_allows_is_sent_back(self):
        result = await result_of(self.square(), call("square", n=3, power=2))
        assert result.outcome == "retry"
        assert "'power'" in result.content

    def test_a_keyword_that_cannot_be_enforced_is_refused(self):
        schema = {"properties": {"ids": {"type": "array", "uniqueItems": True}}}
        with pytest.raises(UnsupportedSchemaError, match="tool 'pick'") as caught:
            Tool.from_schema("pick", "", schema, dict)
        assert caught.value.path == "#/properties/ids/uniqueItems"

    @pytest.mark.parametrize(
        "schema", [{"type": "string"}, "{}", {"properties": {"a": False}, "required": ["a"]}]
    )
    def test_a_schema_that_no_arguments_fit_is_refused(self, schema):
        with pytest.raises(UserError, match="tool 'pick'"):
            Tool.from_schema("pick", "", schema, dict)
