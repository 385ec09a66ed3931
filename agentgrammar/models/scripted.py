"""A model that replays given text, for testing agents with no weights.

The text goes through the real grammar and parser, so a script that passes is one that a real model
could have written, and it gives the same events.
"""

import asyncio
from collections.abc import AsyncGenerator, Iterable
from typing import Any, Final

from agentgrammar.checks import check_count
from agentgrammar.dialects import Dialect, named_dialect
from agentgrammar.engine.native import core_library
from agentgrammar.errors import ModelError
from agentgrammar.grammar import Grammar
from agentgrammar.grammar.checks import checked_texts
from agentgrammar.models.base import Chat, Model, Prompt, Step, tightest
from agentgrammar.models.chat_template import ChatTemplate
from agentgrammar.models.conversation import lay_out
from agentgrammar.models.steps import ForbiddenText, StepReader
from agentgrammar.settings import ModelSettings

BYTES_PER_TOKEN: Final = 4
"""What counts as a token when there is no tokenizer."""


class ScriptedModel(Model):
    """Writes each of `turns` in order, whatever it is asked.

    Args:
        turns: The text of each turn after the generation prompt, without the end-of-turn token.
            Text that the grammar forbids raises `ModelError`. Text that stops short counts as cut
            off by the token limit.
        dialect: By default, that of the tokenizer's chat template, or `"hermes"` with none.
        tokenizer: A transformers tokenizer, to render real prompts and count real tokens.
        chunk_size: How many bytes to write at a time. By default, a whole turn.
    """

    provider = "scripted"

    def __init__(
        self,
        turns: Iterable[str],
        *,
        dialect: str | Dialect | None = None,
        tokenizer: Any = None,
        chunk_size: int | None = None,
    ) -> None:
        check_count("chunk_size", chunk_size, least=1)
        chosen = None if dialect is None else named_dialect(dialect)
        self._template = None if tokenizer is None else ChatTemplate(tokenizer, chosen)
        fitted = self._template.dialect if self._template else chosen
        super().__init__(fitted or named_dialect("hermes"))
        self._turns = checked_texts(turns, "ScriptedModel()")
        self._chunk_size = chunk_size
        core_library()  # compiled on a machine's first use, which shouldn't stall an event loop
        self.prompts: list[str] = []
        """The prompt of each turn so far."""

    async def encode(self, chat: Chat) -> Prompt:
        self._check_open()
        if self._template:
            return self._template.encode(chat)
        messages, _ = lay_out(chat, self.dialect, shield=str)
        text = "".join(f"[{message['role']}]\n{message['content']}\n" for message in messages)
        return Prompt(text, range(self._count(text)))

    async def generate(
        self, prompt: Prompt, grammar: Grammar, settings: ModelSettings, budget: int | None
    ) -> AsyncGenerator[Step, None]:
        self.prompts.append(prompt.text)
        number = len(self.prompts)
        if number > len(self._turns):
            raise ModelError(f"turn {number} was asked for, but the script has {len(self._turns)}")
        script = self._turns[number - 1].encode()
        needed = self._count(self._turns[number - 1])
        tokens = tightest(needed, settings.max_tokens, budget)
        data = script if tokens == needed else script[: len(script) * tokens // needed]

        reader = StepReader(grammar, count=self._count, subject=f"turn {number}")
        size = self._chunk_size or max(len(data), 1)
        counted = 0
        for start in range(0, len(data), size):
            await asyncio.sleep(0)  # as a real model does, let tools and cancellation in
            self._check_open()
            written = tokens * min(start + size, len(data)) // len(data)
            try:
                step = reader.text(data[start : start + size], written - counted)
            except ForbiddenText as error:
                yield error.step
                raise
            yield step
            counted = written
        if tokens == needed:
            yield reader.finish()

    def _count(self, text: str) -> int:
        if self._template:
            return self._template.encoder.count(text)
        return -(-len(text.encode(errors="replace")) // BYTES_PER_TOKEN)
