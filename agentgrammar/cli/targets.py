"""Finds the Python object that `module:name` or `file.py:name` stands for."""

import importlib
import importlib.util
import sys
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any

from agentgrammar.agent import Agent
from agentgrammar.errors import UserError


def names_object(target: str) -> bool:
    source, _, name = target.rpartition(":")
    return bool(source) and all(part.isidentifier() for part in name.split("."))


def load_object(target: str, default_name: str) -> Any:
    source, _, name = target.rpartition(":") if names_object(target) else (target, "", default_name)
    module = _imported(source)
    try:
        return attrgetter(name)(module)
    except AttributeError:
        agents = [key for key, value in vars(module).items() if isinstance(value, Agent)]
        hint = f"; its agents are {', '.join(agents)}" if agents and default_name == "agent" else ""
        raise UserError(f"{source} has no {name!r}{hint}") from None


def load_agent(target: str) -> Agent[Any, Any]:
    agent = load_object(target, "agent")
    if not isinstance(agent, Agent):
        raise UserError(f"{target} is of the type {type(agent).__name__}, not an Agent")
    return agent


def _imported(source: str) -> ModuleType:
    is_file = source.endswith(".py")
    if is_file and not Path(source).is_file():
        raise UserError(f"there is no file {source}")
    if not is_file and not all(part.isidentifier() for part in source.split(".")):
        raise UserError(f"{source!r} should be module:name or file.py:name")
    # As under `python -m` and `python file.py`, its neighbours can be imported.
    for folder in (Path.cwd(), Path(source).resolve().parent):
        if str(folder) not in sys.path:
            sys.path.insert(0, str(folder))
    try:
        return _run_file(Path(source).resolve()) if is_file else importlib.import_module(source)
    except (Exception, SystemExit) as error:
        raise UserError(f"can't import {source}: {type(error).__name__}: {error}") from error


def _run_file(path: Path) -> ModuleType:
    """Once, however often it is named, and not in the place of another module of its name."""
    name = path.stem
    while name in sys.modules or name in sys.stdlib_module_names:
        if getattr(sys.modules.get(name), "__file__", None) == str(path):
            return sys.modules[name]
        name += "_"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module
