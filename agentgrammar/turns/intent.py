"""Finds out whether a model that ignores its protocol means to call a tool or to answer.

A small model that is made to think or to plan first is led away from what it set out to do: it
invents an answer where it would have called, or calls again where it was done. So it first writes a
few tokens with no protocol. If those keep to the protocol anyway, it is left free. If not, the real
turn is held to whichever of the two it did. The prompt is cached, so this costs only those tokens.
"""

from contextlib import aclosing
from typing import Final

from agentgrammar.engine.spans import SpanReader, UnexpectedText
from agentgrammar.grammar import Grammar
from agentgrammar.grammar.spans import SpanStart
from agentgrammar.models import Model, Prompt, Sampling, Stop, TokenChunk
from agentgrammar.protocols.acts import ANSWER, CALL, Act
from agentgrammar.protocols.calls import CALLS
from agentgrammar.protocols.compiled import UNPROMPTED_THINKING, BoundProtocol

MAX_TRIAL_TOKENS: Final = 48
_OBEDIENT_BYTES: Final = 6  # `<think>` and `<tool_call>` start alike


async def intended_act(
    model: Model, prompt: Prompt, protocol: BoundProtocol, grammar: Grammar
) -> Act | None:
    """`None` if the model follows `grammar` of its own accord, or hasn't shown its hand in time."""
    trial = protocol.without_protocol()
    spans = SpanReader(trial, model.vocabulary)
    obedient: SpanReader | None = SpanReader(grammar, model.vocabulary)
    sampling = Sampling(max_tokens=MAX_TRIAL_TOKENS)
    async with aclosing(model.generate(prompt, trial, sampling)) as chunks:
        async for chunk in chunks:
            if not isinstance(chunk, TokenChunk):
                return ANSWER if chunk == Stop("stop") and not obedient else None
            try:
                if obedient:
                    obedient.feed_token(chunk.token)
            except UnexpectedText:
                obedient = None
            pieces = spans.feed_token(chunk.token)
            if obedient and obedient.position >= _OBEDIENT_BYTES:
                return None
            if SpanStart(UNPROMPTED_THINKING) in pieces:
                return None
            if SpanStart(CALLS) in pieces:
                return CALL
    return None
