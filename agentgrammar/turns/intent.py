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
from weakref import WeakKeyDictionary

from agentgrammar.engine.spans import SpanReader, UnexpectedText
from agentgrammar.grammar import Grammar
from agentgrammar.grammar.spans import SpanStart, SpanText
from agentgrammar.messages import AssistantMessage
from agentgrammar.models import Model, Prompt, Sampling, Stop, TokenChunk
from agentgrammar.models.chunks import Chunk
from agentgrammar.models.prompts.chat import Chat
from agentgrammar.protocols.acts import ANSWER, CALL, Act
from agentgrammar.protocols.calls import CALLS
from agentgrammar.protocols.compiled import UNPROMPTED_THINKING, BoundProtocol

MAX_TRIAL_TOKENS: Final = 48
_MARKER_BYTES: Final = 16  # by when a model that thinks has said so
_MOST_VERDICTS: Final = 1024
_TRIAL: Final = Sampling(max_tokens=MAX_TRIAL_TOKENS)

_verdicts: Final = WeakKeyDictionary[Model, dict[int, bool]]()


async def follows(model: Model, chat: Chat, protocol: BoundProtocol) -> bool:
    """Whether the model thinks, or keeps to the protocol for a while, with nothing to make it.

    It is asked of the conversation's first turn. Later, any model copies what it was made to write.
    """
    opening = list(takewhile(lambda one: not isinstance(one, AssistantMessage), chat.messages))
    prompt = await model.encode(replace(chat, messages=opening or chat.messages))
    known, key = _verdicts.setdefault(model, {}), hash((*prompt.tokens, protocol.grammar()))
    if (verdict := known.get(key)) is None:
        if len(known) >= _MOST_VERDICTS:
            known.clear()
        verdict = known[key] = await _keeps_to(model, prompt, protocol)
    return verdict


async def _keeps_to(model: Model, prompt: Prompt, protocol: BoundProtocol) -> bool:
    trial = protocol.without_protocol()
    free, bound = (SpanReader(one, model.vocabulary) for one in (trial, protocol.grammar()))
    strayed = False
    async with aclosing(model.generate(prompt, trial, _TRIAL)) as chunks:
        async for chunk in chunks:
            if not isinstance(chunk, TokenChunk):
                return not strayed and (chunk != Stop("stop") or bound.can_stop)
            if SpanStart(UNPROMPTED_THINKING) in free.feed_token(chunk.token):
                return True
            try:
                if not strayed:
                    bound.feed_token(chunk.token)
            except UnexpectedText:
                strayed = True
            if strayed and free.position > _MARKER_BYTES:
                break
    return False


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
        written, ends = list[int](), [0]
        reported, start = 0, None  # offsets in bytes, as are the tokens' `ends`
        async with aclosing(model.generate(prompt, grammar, sampling)) as chunks:
            async for chunk in chunks:
                if not isinstance(chunk, TokenChunk):
                    yield chunk
                    return
                for piece in spans.feed_token(chunk.token):
                    start = reported if start is None and piece in actions else start
                    reported += len(piece.text.encode()) if isinstance(piece, SpanText) else 0
                # The reader may be sure of an action just before it, or a few tokens into it.
                if start is not None and start <= ends[-1]:
                    break
                if start is not None and start < spans.position:
                    chunk = _head_of(chunk, start - ends[-1], model)
                yield chunk
                written.append(chunk.token)
                ends.append(spans.position if start is None else start)
                if start is not None:
                    break
        self.hidden = bisect_right(ends, start or 0) - 1
        rest = replace(sampling, max_tokens=sampling.max_tokens - len(written), written=written)
        async with aclosing(model.generate(self.read(prompt, written), grammar, rest)) as chunks:
            async for chunk in chunks:
                yield chunk

    def read(self, prompt: Prompt, written: Sequence[int]) -> Prompt:
        """What the model has read when the turn has these tokens."""
        if self.hidden is not None and len(written) >= self.hidden:
            prompt, written = self.bare, written[self.hidden :]
        return Prompt(prompt.text, [*prompt.tokens, *written])


def _head_of(chunk: TokenChunk, size: int, model: Model) -> TokenChunk:
    """A token such as `>\\n` may both close a section and start the action. This only closes."""
    assert model.vocabulary
    head = model.vocabulary.tokens[chunk.token][:size].decode(errors="replace")
    token = model.vocabulary.token_id(head)
    return chunk if token is None else replace(chunk, token=token)
