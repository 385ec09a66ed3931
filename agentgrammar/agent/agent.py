"""`Agent`: a model, instructions, tools and the type of the answer.

An agent holds no conversation, so one serves any number of runs at once. Its declaration is checked
at once, but a model given by its id is loaded only when a run needs it.
"""

import asyncio
import os
import threading
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from types import NoneType, UnionType
from typing import Any, Generic, Union, get_args, get_origin

from typing_extensions import TypeForm, TypeVar

from agentgrammar import models
from agentgrammar.agent import bridge
from agentgrammar.agent.rules import Rules, check_tool_choice
from agentgrammar.agent.run import Run
from agentgrammar.agent.stream import RunStream
from agentgrammar.agent.transcript import Transcript
from agentgrammar.checks import check_count
from agentgrammar.context import RunContext
from agentgrammar.errors import UserError
from agentgrammar.events import RunEnd
from agentgrammar.messages import Message
from agentgrammar.models import Model
from agentgrammar.protocols.output import OutputFormat
from agentgrammar.result import RunResult
from agentgrammar.settings import ModelSettings, merged
from agentgrammar.tools.declaration import Tool, as_tool
from agentgrammar.usage import UsageLimits

Deps = TypeVar("Deps", default=None)
Output = TypeVar("Output", default=str)
T = TypeVar("T")

ModelSource = Model | str | os.PathLike[str]


class Agent(Generic[Deps, Output]):
    """Runs a model in a loop with tools, until it gives an answer of `output_type`.

    Args:
        model: A Hugging Face Hub id, a folder, or a `Model`.
        instructions: A string, or a sync or async function of `RunContext` that is asked each turn.
        tools: Tools, plain functions or bound methods.
        output_type: Any type that Pydantic can validate. A `str` is free text.
        deps_type: The type of the `deps` that every run must bring.
        model_settings: The defaults for this agent's runs.
        retries: How many turns in a row a tool may fail, and how many answers may be invalid.
    """

    def __init__(
        self,
        model: ModelSource,
        *,
        instructions: str | Callable[[RunContext[Deps]], str | Awaitable[str]] | None = None,
        tools: Iterable[Callable[..., Any]] = (),
        output_type: TypeForm[Output] = str,  # type: ignore[assignment]
        deps_type: TypeForm[Deps] | None = None,
        model_settings: ModelSettings | None = None,
        retries: int = 1,
    ) -> None:
        if not isinstance(instructions, str | None) and not callable(instructions):
            raise UserError(
                f"instructions must be a string or a function of RunContext, not {instructions!r}"
            )
        check_count("retries", retries, least=0)
        self._model = _checked_model(model)
        self._instructions = instructions or ""
        self._tools = _by_name(tools)
        self._output = OutputFormat(output_type)
        self._deps_type = deps_type
        self._settings = _checked(model_settings, ModelSettings, "model_settings")
        self._retries = retries
        check_tool_choice(self._settings, self._tools)
        self._loaded: dict[str, Model] = {}
        self._loading = threading.Lock()

    @property
    def model(self) -> Model:
        """The agent's model, which is loaded now if no run has needed it yet."""
        return self._load(self._model)

    async def run(
        self,
        prompt: str | None = None,
        *,
        deps: Deps | None = None,
        message_history: Iterable[Message] = (),
        model: ModelSource | None = None,
        model_settings: ModelSettings | None = None,
        usage_limits: UsageLimits | None = None,
    ) -> RunResult[Output]:
        """Run until the model answers. The arguments are those of `stream`."""
        async with self.stream(
            prompt,
            deps=deps,
            message_history=message_history,
            model=model,
            model_settings=model_settings,
            usage_limits=usage_limits,
        ) as events:
            [result] = [event.result async for event in events if isinstance(event, RunEnd)]
        return result

    def run_sync(
        self,
        prompt: str | None = None,
        *,
        deps: Deps | None = None,
        message_history: Iterable[Message] = (),
        model: ModelSource | None = None,
        model_settings: ModelSettings | None = None,
        usage_limits: UsageLimits | None = None,
    ) -> RunResult[Output]:
        """`run` for code that isn't async. It works in a notebook's running loop too."""
        # On this thread, where Ctrl-C can stop a download.
        loaded = self._load(self._source(model))
        return bridge.run_blocking(
            self.run(
                prompt,
                deps=deps,
                message_history=message_history,
                model=loaded,
                model_settings=model_settings,
                usage_limits=usage_limits,
            )
        )

    def stream(
        self,
        prompt: str | None = None,
        *,
        deps: Deps | None = None,
        message_history: Iterable[Message] = (),
        model: ModelSource | None = None,
        model_settings: ModelSettings | None = None,
        usage_limits: UsageLimits | None = None,
    ) -> RunStream:
        """The events of a run, for `async with` and `async for`. The last is `RunEnd`.

        Args:
            prompt: What the user says. It may be left out if the history awaits the model.
            deps: What tools and instructions find in `RunContext.deps`.
            message_history: The conversation to go on with.
            model: Replaces the agent's model for this run.
            model_settings: Override the agent's, field by field.
            usage_limits: By default, 20 turns.
        """
        if deps is None and not _allows_none(self._deps_type):
            raise UserError(f"the agent's deps_type is {self._deps_type!r}, so a run needs deps=")
        settings = merged(self._settings, _checked(model_settings, ModelSettings, "model_settings"))
        check_tool_choice(settings, self._tools)
        limits = _checked(usage_limits, UsageLimits, "usage_limits")
        run = Run(
            get_model=partial(self._load_off_loop, self._source(model)),
            instructions=self._instructions,
            tools=self._tools,
            output=self._output,
            settings=settings,
            rules=Rules(settings, limits, self._retries),
            deps=deps,
            transcript=Transcript(message_history, prompt),
        )
        return RunStream(run)

    def _source(self, override: ModelSource | None) -> Model | str:
        return self._model if override is None else _checked_model(override)

    def _load(self, source: Model | str) -> Model:
        if isinstance(source, Model):
            return source
        with self._loading:
            if source not in self._loaded:
                self._loaded[source] = models.TransformersModel(source)
            return self._loaded[source]

    async def _load_off_loop(self, source: Model | str) -> Model:
        ready = source if isinstance(source, Model) else self._loaded.get(source)
        return ready or await asyncio.to_thread(self._load, source)


def _checked_model(model: ModelSource) -> Model | str:
    if isinstance(model, Model):
        return model
    if isinstance(model, str | os.PathLike):
        return os.fspath(model)
    raise UserError(
        f"model must be a Hub id, a folder or a Model, not a {type(model).__name__}; "
        "a loaded model goes through TransformersModel(model, tokenizer=tokenizer)"
    )


def _checked(value: T | None, kind: type[T], name: str) -> T:
    if value is None:
        return kind()
    if not isinstance(value, kind):
        raise UserError(f"{name} must be a {kind.__name__}, not a {type(value).__name__}")
    return value


def _by_name(tools: Iterable[Callable[..., Any]]) -> dict[str, Tool]:
    if not isinstance(tools, Iterable):
        raise UserError(f"tools must be a list, not {tools!r}")
    named: dict[str, Tool] = {}
    for tool in map(as_tool, tools):
        if tool.name in named:
            raise UserError(f"two tools are named {tool.name!r}; rename one with @tool(name=...)")
        named[tool.name] = tool
    return named


def _allows_none(type_: object) -> bool:
    return type_ in (None, NoneType, Any, object) or (
        get_origin(type_) in (Union, UnionType) and NoneType in get_args(type_)
    )
