"""What an agent needs from a model.

A turn takes two calls: `encode` makes the prompt, and `generate` continues it under a grammar.
Generation is pulled a step at a time, so a slow consumer slows the model and a departed one stops
it. These two methods are for the agent, and are not yet a stable way to add a back end.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from agentgrammar.dialects import Dialect
from agentgrammar.errors import UserError
from agentgrammar.grammar import Grammar
from agentgrammar.grammar.spans import SpanPiece
from agentgrammar.messages import Message
from agentgrammar.settings import ModelSettings


@dataclass(frozen=True, slots=True)
class Chat:
    """All that the model is to read for one turn."""

    instructions: str
    messages: Sequence[Message]
    tools: Sequence[dict[str, Any]] = ()
    """The `name`, `description` and `parameters` of each tool on offer."""
    answer_format: str = ""
    """The protocol and the answer's schema. It comes last in the system prompt."""
    reminder: str = ""
    """What follows tool results if the chat template has no place for them."""


@dataclass(frozen=True, slots=True)
class Prompt:
    text: str
    tokens: Sequence[int]


@dataclass(frozen=True, slots=True)
class Step:
    """Some progress. The turn was cut off if generation ends with no `finished` step."""

    pieces: Sequence[SpanPiece]
    tokens: int
    finished: bool = False
    cuts: Sequence[str] = ()
    """The labels of the texts that ended in this step because their token budgets were spent."""
    input_tokens: int | None = None
    """The prompt's length as a server counted it, which replaces `len(prompt.tokens)`."""


class Model(ABC):
    """A language model that can be held to a grammar. It serves any number of agents and runs."""

    provider: ClassVar[str] = "agentgrammar"
    """What traces call the back end."""

    def __init__(self, dialect: Dialect, name: str | None = None) -> None:
        self.dialect = dialect
        self.name = name
        self._closed = False

    @abstractmethod
    async def encode(self, chat: Chat) -> Prompt:
        """The prompt for the assistant's next turn."""

    @abstractmethod
    def generate(
        self, prompt: Prompt, grammar: Grammar, settings: ModelSettings, budget: int | None
    ) -> AsyncGenerator[Step, None]:
        """Write one turn, of no more than `budget` tokens whatever `settings` allow."""

    def close(self) -> None:
        """Release what the model holds. A run that still uses it fails."""
        self._closed = True

    async def aclose(self) -> None:
        """`close`, without blocking the event loop."""
        await asyncio.to_thread(self.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    def _check_open(self) -> None:
        if self._closed:
            raise UserError(f"this {type(self).__name__} has been closed")


def tightest(limit: int, *others: int | None) -> int:
    return min([limit, *(other for other in others if other is not None)])
