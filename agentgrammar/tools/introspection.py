"""Reads what a function says of itself: its parameters, their types, and its docstring.

Annotations are resolved one at a time while the declaring scope is still alive, so postponed
annotations may name local classes, and one that can't be resolved is reported by its parameter.
"""

import builtins
import inspect
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace, UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

import docstring_parser

from agentgrammar.context import RunContext
from agentgrammar.errors import UserError


@dataclass(frozen=True, slots=True)
class Introspection:
    name: str
    description: str
    is_method: bool
    """The function still lacks its `self`."""
    takes_context: bool
    parameters: tuple[inspect.Parameter, ...]
    """Those that the model fills, with their annotations resolved."""
    parameter_descriptions: dict[str, str]
    scope: dict[str, Any]
    """The local names where it was declared, which its parameters' own classes may refer to."""


def introspect(function: Callable[..., Any]) -> Introspection:
    *wrappers, source = layers_of(function)
    if not inspect.isfunction(source):
        raise UserError("a tool must be a Python function or method; wrap this in one")
    fixed = {name for layer in wrappers if isinstance(layer, partial) for name in layer.keywords}
    if inspect.isgeneratorfunction(source) or inspect.isasyncgenfunction(source):
        raise UserError("it is a generator, and a tool returns one result")
    declared = [p for p in inspect.signature(function).parameters.values() if p.name not in fixed]
    is_method = bool(declared) and declared[0].name in ("self", "cls")
    scope = _nested_names(wrappers, source) | _declaring_scope(source)
    parameters = [_resolved(p, source.__globals__, scope) for p in declared[is_method:]]
    takes_context = bool(parameters) and _is_context(parameters[0].annotation)
    for position, parameter in enumerate(parameters):
        misplaced = position > 0 or parameter.kind is parameter.KEYWORD_ONLY
        if misplaced and _is_context(parameter.annotation):
            raise UserError(f"{parameter.name!r} is a RunContext, so it must be the first argument")
    description, descriptions = _read_docstring(inspect.getdoc(source) or "")
    filled = tuple(parameters[takes_context:])
    return Introspection(
        source.__name__, description, is_method, takes_context, filled, descriptions, scope
    )


def layers_of(function: Any) -> Iterator[Any]:
    """`function`, and what is behind each of its wrappers and bindings, down to the `def`."""
    yield function
    if isinstance(function, partial):
        yield from layers_of(function.func)
    elif inspect.ismethod(function):
        yield from layers_of(function.__func__)
    elif hasattr(function, "__wrapped__"):
        yield from layers_of(function.__wrapped__)


def _nested_names(wrappers: list[Any], function: Any) -> dict[str, Any]:
    """What a bound method's class defines. A method named `list` must not hide the type."""
    names: dict[str, Any] = {}
    for method in filter(inspect.ismethod, wrappers):
        owner = method.__self__ if isinstance(method.__self__, type) else type(method.__self__)
        for class_ in reversed(owner.__mro__):
            names.update(vars(class_))
    taken = function.__globals__.keys() | vars(builtins).keys()
    return {name: value for name, value in names.items() if name not in taken}


def _declaring_scope(function: Any) -> dict[str, Any]:
    """The local names of the running functions and class bodies that enclose `function`."""
    scope: dict[str, Any] = {}
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        encloses = function.__qualname__.startswith(frame.f_code.co_qualname + ".")
        if encloses and frame.f_globals is function.__globals__:
            scope = {**frame.f_locals, **scope}
    return scope


def _resolved(
    parameter: inspect.Parameter, global_names: dict[str, Any], local_names: dict[str, Any]
) -> inspect.Parameter:
    name = parameter.name
    if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
        raise UserError(f"parameter {name!r} is variadic; take a list or a dict instead")
    if parameter.annotation is parameter.empty:
        raise UserError(f"parameter {name!r} needs a type annotation; `Any` allows any JSON")

    def resolve(annotation: Any) -> Any:
        holder = SimpleNamespace(__annotations__={name: annotation})
        return get_type_hints(holder, global_names, local_names, include_extras=True)[name]

    try:
        return parameter.replace(annotation=resolve(parameter.annotation))
    except Exception as error:  # an annotation is any expression
        # The type of the deps is never needed, and is often imported only for type checkers.
        written = parameter.annotation
        with suppress(Exception):
            if _is_context(
                resolve(written.partition("[")[0]) if isinstance(written, str) else written
            ):
                return parameter.replace(annotation=RunContext)
        raise UserError(f"the type of parameter {name!r} can't be resolved: {error}") from error


def _is_context(annotation: Any) -> bool:
    """Also behind an alias or `| None`, or the model would be asked to make up the deps."""
    origin = get_origin(annotation) or annotation
    if origin is Annotated:
        return _is_context(get_args(annotation)[0])
    if origin in (Union, UnionType):
        return any(_is_context(member) for member in get_args(annotation))
    if type(origin).__name__ == "TypeAliasType":  # from typing or from typing_extensions
        return get_origin(origin.__value__) is RunContext or origin.__value__ is RunContext
    return origin is RunContext


def _read_docstring(text: str) -> tuple[str, dict[str, str]]:
    try:
        parsed = docstring_parser.parse(text)
    except (docstring_parser.ParseError, IndexError):  # an odd docstring is still a description
        return text, {}
    descriptions = {
        name.strip(): parameter.description
        for parameter in parsed.params
        if parameter.description
        for name in parameter.arg_name.split(",")  # NumPy's `x, y : int`
    }
    return (parsed.description or "").strip(), descriptions
