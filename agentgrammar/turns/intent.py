"""Keeps a protocol from changing what a model does, if the model doesn't follow it by itself.

A small model that is made to think or to plan first is led away from what it set out to do: it
invents an answer where it would have called, calls again where it was done, or doubts a value that
it was given. So a few tokens with no grammar show whether it keeps to the protocol anyway. If it
does, it is left free. If not, it still writes every section, but its action comes from the *bare*
prompt, which has neither the protocol's description nor the sections of any turn.
"""

from bisect import bisect_right
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Final

from agentgrammar.engine.spans import SpanReader, UnexpectedText
from agentgrammar.grammar import Grammar
from agentgrammar.grammar.spans import SpanStart, SpanText
from agentgrammar.messages import AssistantMessage
from agentgrammar.models import Model, Prompt, Sampling, TokenChunk
from agentgrammar.models.chunks import Chunk
from agentgrammar.models.prompts.chat import Chat
from agentgrammar.protocols.acts import ANSWER, CALL, Act
from agentgrammar.protocols.calls import CALLS
from agentgrammar.protocols.compiled import UNPROMPTED_THINKING, BoundProtocol

MAX_TRIAL_TOKENS: Final = 48
_OBEDIENT_BYTES: Final = 6  # `<think>` and `<tool_call>` start alike
_TRIAL: Final = Sampling(max_tokens=MAX_TRIAL_TOKENS)


async def follows(model: Model, chat: Chat, protocol: BoundProtocol) -> bool:
    """Whether the model thinks, or starts as the protocol does, with nothing to make it.

    It is asked of the conversation's first turn. Later, any model copies what it was made to write.
    """
    opening = list(takewhile(lambda one: not isinstance(one, AssistantMessage), chat.messages))
    prompt = await model.encode(replace(chat, messages=opening or chat.messages))
    grammar = protocol.grammar()
    trial = protocol.without_protocol()
    free, bound = SpanReader(trial, model.vocabulary), SpanReader(grammar, model.vocabulary)
    strayed = False
    async with aclosing(model.generate(prompt, trial, _TRIAL)) as chunks:
        async for chunk in chunks:
            if not isinstance(chunk, TokenChunk):
                break
            if SpanStart(UNPROMPTED_THINKING) in free.feed_token(chunk.token):
                return True
            try:
                if not strayed:
                    bound.feed_token(chunk.token)
            except UnexpectedText:
                strayed = True
            if free.position > _OBEDIENT_BYTES:
                break
    return not strayed


def bare_chat(chat: Chat, protocol: BoundProtocol) -> Chat:
    messages = [
        protocol.action_in(m) if isinstance(m, AssistantMessage) else m for m in chat.messages
    ]
    return replace(chat, messages=messages, answer_format=protocol.answer_instructions)


async def intended_act(model: Model, bare: Prompt, protocol: BoundProtocol) -> Act | None:
    """What the model does with no protocol. `None` if it sets out to think."""
    trial = protocol.without_protocol()
    spans = SpanReader(trial, model.vocabulary)
    async with aclosing(model.generate(bare, trial, _TRIAL)) as chunks:
        async for chunk in chunks:
            pieces = spans.feed_token(chunk.token) if isinstance(chunk, TokenChunk) else ()
            if SpanStart(UNPROMPTED_THINKING) in pieces:
                return None
            if SpanStart(CALLS) in pieces:
                return CALL
    return ANSWER


@dataclass
class Unswayed:
    """A turn in two parts: up to its action from the usual prompt, and the rest from `bare`."""

    bare: Prompt
    hidden: int | None = None
    """How many of the turn's tokens the action doesn't see, once it has begun."""

    async def generate(
        self,
        model: Model,
        prompt: Prompt,
        protocol: BoundProtocol,
        grammar: Grammar,
        sampling: Sampling,
    ) -> AsyncGenerator[Chunk, None]:
        spans, actions = SpanReader(grammar, model.vocabulary), protocol.action_starts()
        written: list[int] = []
        ends, reported = list[int](), 0  # in bytes
        async with aclosing(model.generate(prompt, grammar, sampling)) as chunks:
            async for chunk in chunks:
                if not isinstance(chunk, TokenChunk):
                    yield chunk
                    return
                pieces = spans.feed_token(chunk.token)
                ends.append(spans.position)
                for piece in pieces:
                    if piece in actions and self.hidden is None:
                        # The reader may be sure of an action just before it, or a few tokens in.
                        self.hidden = bisect_right(ends, reported)
                    reported += len(piece.text.encode()) if isinstance(piece, SpanText) else 0
                if self.hidden is None or self.hidden == len(ends):  # it is no part of the action
                    yield chunk
                    written.append(chunk.token)
                if self.hidden is not None:
                    break
        rest = replace(sampling, max_tokens=sampling.max_tokens - len(written), written=written)
        async with aclosing(model.generate(self.read(prompt, written), grammar, rest)) as chunks:
            async for chunk in chunks:
                yield chunk

    def read(self, prompt: Prompt, written: Sequence[int]) -> Prompt:
        """What the model has read when the turn has these tokens."""
        if self.hidden is not None and len(written) >= self.hidden:
            prompt, written = self.bare, written[self.hidden :]
        return Prompt(prompt.text, [*prompt.tokens, *written])
