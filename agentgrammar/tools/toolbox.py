"""An agent's `tools=`, and which of them are on offer in each turn.

A `Toolbox` belongs to an agent and never changes. A run opens it, which connects its tool sets
until the run ends, and asks it before each turn.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Protocol

from agentgrammar.errors import UserError
from agentgrammar.tools.choices import TurnChoices
from agentgrammar.tools.declaration import Tool, as_tool, offered_spec
from agentgrammar.tools.spec import ToolSpec


class ToolsetSession(Protocol):
    """One run's use of a tool set. Any task of the run's loop may use or close it."""

    async def tools(self) -> Sequence[Tool]: ...

    async def aclose(self) -> None: ...


class Toolset(ABC):
    """Tools that are known only once a run has started, such as those of an MCP server."""

    @abstractmethod
    def _session(self) -> ToolsetSession:
        """Does no work: a session connects when it is first asked for its tools."""


ToolSource = Callable[..., Any] | Toolset


class EnabledTool(NamedTuple):
    tool: Tool
    spec: ToolSpec
    """With this turn's `Choices`."""


class Toolbox:
    def __init__(self, sources: Iterable[ToolSource]) -> None:
        if not isinstance(sources, Iterable):
            raise UserError(f"tools must be a list, not {sources!r}")
        listed = list(sources)
        self.toolsets = [source for source in listed if isinstance(source, Toolset)]
        self.declared = _by_name(as_tool(s) for s in listed if not isinstance(s, Toolset))
        """The tools that are known before any run."""

    def open(self) -> "OpenToolbox":
        """For one run, which must close it."""
        return OpenToolbox(self.declared, [toolset._session() for toolset in self.toolsets])


class OpenToolbox:
    def __init__(self, declared: dict[str, Tool], sessions: list[ToolsetSession]) -> None:
        self._declared = declared
        self._sessions = sessions

    async def all(self) -> dict[str, Tool]:
        """Every tool that exists now, enabled or not."""
        tools = list(self._declared.values())
        for session in self._sessions:
            tools += await session.tools()
        return _by_name(tools)

    async def enabled(self, choices: TurnChoices) -> dict[str, EnabledTool]:
        tools = (await self.all()).values()
        pairs = [(tool, await offered_spec(tool, choices)) for tool in tools]
        return {tool.name: EnabledTool(tool, spec) for tool, spec in pairs if spec}

    async def aclose(self) -> None:
        if self._sessions:
            try:
                await self._sessions.pop().aclose()
            finally:
                await self.aclose()


def _by_name(tools: Iterable[Tool]) -> dict[str, Tool]:
    named: dict[str, Tool] = {}
    for tool in tools:
        if tool.name in named:
            raise UserError(
                f"two tools are named {tool.name!r}; "
                "rename one with @tool(name=...), or give its MCP server a prefix="
            )
        named[tool.name] = tool
    return named
