"""`Agent`: a model, instructions, tools and the type of the answer.

An agent holds no conversation, so one serves any number of runs at once. Its declaration is checked
at once, but a model given by its id is loaded only when a run needs it.
"""

import asyncio
import os
import threading
from collections.abc import Coroutine, Iterable
from functools import partial
from types import NoneType, UnionType
from typing import Any, Generic, Union, get_args, get_origin

from typing_extensions import TypeForm, TypeVar

from agentgrammar import models
from agentgrammar.agent.account import Account
from agentgrammar.agent.approval import Approve, Approver
from agentgrammar.agent.blocking import run_blocking
from agentgrammar.agent.caller import CALLER, Caller
from agentgrammar.agent.checkpoints import Checkpoint, Checkpoints
from agentgrammar.agent.run import Instructions, Run
from agentgrammar.agent.stream import RunStream
from agentgrammar.agent.transcript import Transcript
from agentgrammar.agent.turn_policy import TurnPolicy
from agentgrammar.checks import check_count, check_type
from agentgrammar.context import RunContext
from agentgrammar.errors import UserError
from agentgrammar.messages import Message
from agentgrammar.models import Model
from agentgrammar.result import RunResult
from agentgrammar.settings import ModelSettings, UsageLimits, merged
from agentgrammar.tools.declaration import Enabled, Tool, tool
from agentgrammar.tools.toolbox import Toolbox, ToolSource
from agentgrammar.turns import Request, Turn
from agentgrammar.turns.request import check_tool_choice

Deps = TypeVar("Deps", default=None)
Output = TypeVar("Output", default=str)
T = TypeVar("T")

ModelSource = Model | str | os.PathLike[str]


class Agent(Generic[Deps, Output]):
    """Runs a model in a loop with tools, until it gives an answer of `output_type`.

    Args:
        model: A Hugging Face Hub id, a folder, or a `Model`.
        instructions: A string, or a sync or async function of `RunContext` that is asked each turn.
        tools: Tools, plain functions, bound methods or MCP servers.
        output_type: Any type that Pydantic can validate. A `str` is free text.
        protocol: The shape of a turn, as a class. See `agentgrammar.protocols`.
        deps_type: The type of the `deps` that every run must bring.
        model_settings: The defaults for this agent's runs.
        retries: How many turns in a row a tool may fail, and how many answers may be invalid.
    """

    def __init__(
        self,
        model: ModelSource,
        *,
        instructions: Instructions[Deps] | None = None,
        tools: Iterable[ToolSource] = (),
        output_type: TypeForm[Output] = str,  # type: ignore[assignment]
        protocol: type | None = None,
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
        self._toolbox = Toolbox(tools)
        self._instructions = instructions or ""
        self._request = Request((), answer=output_type, protocol=protocol)
        self._deps_type = deps_type
        self._settings = _checked(model_settings, ModelSettings, "model_settings")
        self._retries = retries
        self._check_tool_choice(self._settings)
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
        message_history: Iterable[Message] | None = (),
        model: ModelSource | None = None,
        model_settings: ModelSettings | None = None,
        usage_limits: UsageLimits | None = None,
        approve: Approve[Deps] | None = None,
        checkpoint: Checkpoint | None = None,
    ) -> RunResult[Output]:
        """Run until the model answers. The arguments are those of `stream`."""
        transcript = Transcript(message_history, prompt)
        run = self._run(transcript, deps, model, model_settings, usage_limits, approve, checkpoint)
        return await run.result()

    def run_sync(
        self,
        prompt: str | None = None,
        *,
        deps: Deps | None = None,
        message_history: Iterable[Message] | None = (),
        model: ModelSource | None = None,
        model_settings: ModelSettings | None = None,
        usage_limits: UsageLimits | None = None,
        approve: Approve[Deps] | None = None,
        checkpoint: Checkpoint | None = None,
    ) -> RunResult[Output]:
        """`run` for code that isn't async. It works in a notebook's running loop too."""
        # On this thread, where Ctrl-C can stop a download.
        loaded = self._load(self._source(model))
        return run_blocking(
            self.run(
                prompt,
                deps=deps,
                message_history=message_history,
                model=loaded,
                model_settings=model_settings,
                usage_limits=usage_limits,
                approve=approve,
                checkpoint=checkpoint,
            )
        )

    def stream(
        self,
        prompt: str | None = None,
        *,
        deps: Deps | None = None,
        message_history: Iterable[Message] | None = (),
        model: ModelSource | None = None,
        model_settings: ModelSettings | None = None,
        usage_limits: UsageLimits | None = None,
        approve: Approve[Deps] | None = None,
        checkpoint: Checkpoint | None = None,
    ) -> RunStream[Output]:
        """The events of a run, for `async with` and `async for`. The last is `RunEnd`.

        Args:
            prompt: What the user says. It may be left out if the history awaits the model.
            deps: What tools and instructions find in `RunContext.deps`.
            message_history: The conversation to go on with.
            model: Replaces the agent's model for this run.
            model_settings: Override the agent's, field by field.
            usage_limits: By default, 20 turns.
            approve: Decides each call that `requires_approval`. Without it they are deferred.
            checkpoint: Saves the messages, before each call starts and after it ends.
        """
        transcript = Transcript(message_history, prompt)
        return RunStream(
            self._run(transcript, deps, model, model_settings, usage_limits, approve, checkpoint)
        )

    async def prepare(
        self,
        prompt: str | None = None,
        *,
        deps: Deps | None = None,
        message_history: Iterable[Message] | None = (),
        model: ModelSource | None = None,
        model_settings: ModelSettings | None = None,
    ) -> Turn:
        """The turn that such a run would start with. See `agentgrammar.turns`."""
        transcript = Transcript(message_history, prompt)
        if transcript.pending:
            raise UserError("message_history has calls with no result, which only a run can settle")
        return await self._run(transcript, deps, model, model_settings).prepare()

    def as_tool(
        self,
        name: str = "ask_agent",
        description: str = "Hand a task to another agent, and get its answer.",
        *,
        timeout: float | None = None,
        retries: int | None = None,
        requires_approval: bool = False,
        enabled: Enabled = True,
    ) -> Tool[[RunContext[Deps], str], Coroutine[Any, Any, Output]]:
        """This agent as another's tool. Each call is a new run, with the caller's `deps`.

        The arguments are those of `@tool`. The caller's `approve` decides this agent's calls, and
        what this agent spends counts in the caller's `usage` and against its limits.
        """

        async def ask(context: RunContext[Any], prompt: str) -> Any:
            """Run the agent.

            Args:
                prompt: The whole task. The agent sees nothing else of this conversation.
            """
            run = self._run(Transcript((), prompt), context.deps, None, caller=CALLER.get())
            return (await run.result()).output

        return tool(
            ask,
            name=name,
            description=description,
            timeout=timeout,
            retries=retries,
            requires_approval=requires_approval,
            enabled=enabled,
        )

    def _run(
        self,
        transcript: Transcript,
        deps: Deps | None,
        model: ModelSource | None,
        model_settings: ModelSettings | None = None,
        usage_limits: UsageLimits | None = None,
        approve: Approve[Deps] | None = None,
        checkpoint: Checkpoint | None = None,
        caller: Caller | None = None,
    ) -> Run:
        if deps is None and not _allows_none(self._deps_type):
            raise UserError(f"the agent's deps_type is {self._deps_type!r}, so a run needs deps=")
        settings = merged(self._settings, _checked(model_settings, ModelSettings, "model_settings"))
        self._check_tool_choice(settings)
        limits = _checked(usage_limits, UsageLimits, "usage_limits")
        account = Account(limits, caller.account if caller else None)
        return Run(
            get_model=partial(self._load_off_loop, self._source(model)),
            request=self._request,
            instructions=self._instructions,
            toolbox=self._toolbox,
            settings=settings,
            policy=TurnPolicy(settings, account, self._retries),
            account=account,
            approver=caller.approver if caller else Approver(approve),
            checkpoints=Checkpoints(checkpoint, transcript.all_messages),
            deps=deps,
            transcript=transcript,
        )

    def _check_tool_choice(self, settings: ModelSettings) -> None:
        if not self._toolbox.toolsets:  # or else the run checks, once it knows their tools
            check_tool_choice(settings, self._toolbox.declared, "agent")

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
    check_type(name, value, kind)
    return value


def _allows_none(type_: object) -> bool:
    return type_ in (None, NoneType, Any, object) or (
        get_origin(type_) in (Union, UnionType) and NoneType in get_args(type_)
    )
