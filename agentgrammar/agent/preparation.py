"""Works out what one turn asks of the model: its prompt and its grammar."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

from agentgrammar.context import RunContext
from agentgrammar.errors import UserError
from agentgrammar.grammar import Grammar
from agentgrammar.grammar.nodes import Unenforced
from agentgrammar.models.base import Chat, Model, Prompt
from agentgrammar.protocols.offer import Offer
from agentgrammar.protocols.shape import TurnFormat, TurnShape
from agentgrammar.settings import ModelSettings
from agentgrammar.tools import Tool
from agentgrammar.tools.choices import TurnChoices
from agentgrammar.tools.declaration import parameters_of
from agentgrammar.tools.invocation import evaluate

Deps = TypeVar("Deps")
Instructions: TypeAlias = str | Callable[[RunContext[Deps]], str | Awaitable[str | None] | None]


@dataclass(frozen=True, slots=True)
class PreparedTurn:
    model: Model
    context: RunContext[Any]
    offer: Offer
    format: TurnFormat
    chat: Chat
    prompt: Prompt

    @property
    def grammar(self) -> Grammar:
        return self.format.grammar

    @property
    def tools(self) -> list[Tool]:
        return list(self.offer.tools)

    @property
    def unenforced(self) -> dict[str, tuple[Unenforced, ...]]:
        """What is checked only after decoding, by the tool, section or answer that it is in."""
        return self.format.unenforced()


@dataclass(frozen=True, slots=True)
class Preparer:
    instructions: Instructions[Any]
    shape: TurnShape

    async def prepare(
        self, model: Model, offer: Offer, choices: TurnChoices, settings: ModelSettings
    ) -> PreparedTurn:
        context = choices.context
        instructions = await evaluate(self.instructions, context, "the instructions function")
        if not isinstance(instructions, str | None):
            raise UserError(f"the instructions function returned {instructions!r}, not a string")
        format_ = await self.shape.for_turn(model.dialect, offer, choices, settings.thinking_tokens)
        offer = format_.offer
        tools = [
            {"name": t.name, "description": t.description, "parameters": parameters_of(t).schema}
            for t in offer.tools
        ]
        chat = Chat(
            instructions or "", context.messages, tools, format_.instructions, format_.reminder
        )
        return PreparedTurn(model, context, offer, format_, chat, await model.encode(chat))
