"""Reads what a function says of itself: its parameters, their types, and its docstring.

Annotations are resolved one at a time while the declaring scope is still alive, so postponed
annotations may name local classes, and one that can't be resolved is reported by its parameter.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from typing import Annotated, Any, get_args, get_origin, get_type_hints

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


def introspect(function: Callable[..., Any]) -> Introspection:
    source, fixed = _source_of(function)
    if inspect.isgeneratorfunction(source) or inspect.isasyncgenfunction(source):
        raise UserError("it is a generator, and a tool returns one result")
    declared = [p for p in inspect.signature(function).parameters.values() if p.name not in fixed]
    is_method = bool(declared) and declared[0].name in ("self", "cls")
    scope = _declaring_scope(source)
    parameters = [_resolved(p, source.__globals__, scope) for p in declared[is_method:]]
    takes_context = bool(parameters) and _is_context(parameters[0].annotation)
    for position, parameter in enumerate(parameters):
        misplaced = position > 0 or parameter.kind is parameter.KEYWORD_ONLY
        if misplaced and _is_context(parameter.annotation):
            raise UserError(f"{parameter.name!r} is a RunContext, so it must be the first argument")
    description, descriptions = _read_docstring(inspect.getdoc(source) or "")
    filled = tuple(parameters[takes_context:])
    return Introspection(
        source.__name__, description, is_method, takes_context, filled, descriptions
    )


def _source_of(function: Any) -> tuple[Any, set[str]]:
    """The `def` behind wrappers and bindings, and the arguments that a `partial` has fixed."""
    fixed: set[str] = set()
    while not inspect.isfunction(function := inspect.unwrap(function)):
        if isinstance(function, partial):
            fixed.update(function.keywords)
            function = function.func
        elif inspect.ismethod(function):
            function = function.__func__
        else:
            raise UserError("a tool must be a Python function or method; wrap this in one")
    return function, fixed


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
    holder = SimpleNamespace(__annotations__={name: parameter.annotation})
    try:
        hints = get_type_hints(holder, global_names, local_names, include_extras=True)
    except Exception as error:  # an annotation is any expression
        raise UserError(f"the type of parameter {name!r} can't be resolved: {error}") from error
    return parameter.replace(annotation=hints[name])


def _is_context(annotation: Any) -> bool:
    if get_origin(annotation) is Annotated:
        annotation = get_args(annotation)[0]
    return (get_origin(annotation) or annotation) is RunContext


def _read_docstring(text: str) -> tuple[str, dict[str, str]]:
    try:
        parsed = docstring_parser.parse(text)
    except (docstring_parser.ParseError, IndexError):  # an odd docstring is still a description
        return text, {}
    descriptions = {p.arg_name: p.description for p in parsed.params if p.description}
    return (parsed.description or "").strip(), descriptions
