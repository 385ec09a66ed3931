"""A model that replays given text, for testing agents with no weights.

The text goes through the real grammar and parser, so a script that passes is one that a real model
could have written, and it gives the same events.
"""

import asyncio
from collections.abc import AsyncGenerator, Callable, Iterable, Sequence
from typing import Any, Final

from agentgrammar.checks import check_count
from agentgrammar.dialects import named_dialect
from agentgrammar.engine.native import core_library
from agentgrammar.engine.spans import SpanReader, UnexpectedText
from agentgrammar.errors import ModelError
from agentgrammar.grammar import Grammar
from agentgrammar.grammar.checks import checked_texts
from agentgrammar.grammar.nodes import Labelled, Text, descendants
from agentgrammar.grammar.spans import SpanEnd, SpanPiece, SpanStart
from agentgrammar.models.base import Chat, Model, Prompt, Step, tightest
from agentgrammar.models.chat_template import ChatTemplate
from agentgrammar.models.conversation import lay_out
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

    def __init__(
        self,
        turns: Iterable[str],
        *,
        dialect: str | None = None,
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

        reader = SpanReader(grammar)
        budgets = _Budgets(grammar, self._count)
        size = self._chunk_size or max(len(data), 1)
        counted = 0
        for start in range(0, len(data), size):
            await asyncio.sleep(0)  # as a real model does, let tools and cancellation in
            self._check_open()
            written = tokens * min(start + size, len(data)) // len(data)
            try:
                pieces = reader.feed(data[start : start + size])
            except UnexpectedText as error:
                yield Step(error.pieces, written - counted)
                raise ModelError(_describe_refusal(number, data, error.offset)) from None
            yield Step(budgets.check(pieces), written - counted)
            counted = written
        if tokens == needed and reader.can_stop:
            yield Step(budgets.check(reader.finish()), 0, finished=True)

    def _count(self, text: str) -> int:
        if self._template:
            return self._template.encoder.count(text)
        return -(-len(text.encode(errors="replace")) // BYTES_PER_TOKEN)


def _describe_refusal(number: int, data: bytes, offset: int) -> str:
    before = data[max(offset - 40, 0) : offset].decode(errors="ignore")
    after = data[offset : offset + 40].decode(errors="ignore")
    return f"the grammar forbids turn {number} at byte {offset}: {after!r} can't follow {before!r}"


class _Budgets:
    """Checks the token budgets of labelled text, which a `SpanReader` doesn't count."""

    def __init__(self, grammar: Grammar, count: Callable[[str], int]) -> None:
        self._count = count
        self._limits = {
            node.label: node.body.max_tokens
            for node in descendants(grammar)
            if isinstance(node, Labelled) and isinstance(node.body, Text)
        }
        self._chunks: list[str] = []

    def check(self, pieces: Sequence[SpanPiece]) -> Sequence[SpanPiece]:
        for piece in pieces:
            if isinstance(piece, SpanStart):
                self._chunks.clear()
            elif not isinstance(piece, SpanEnd):
                self._chunks.append(piece.text)
            elif (limit := self._limits.get(piece.label)) is not None:
                spent = self._count("".join(self._chunks))
                if spent > limit:
                    raise ModelError(
                        f"the script's {piece.label} has {spent} tokens, over its budget of {limit}"
                    )
        return pieces
