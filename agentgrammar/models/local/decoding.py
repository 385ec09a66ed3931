"""One turn of a local model: its tokens, and its place in the grammar.

The model is asked only where there is a choice. Tokens that the grammar forces are added at once,
and go through the model together with the next pass.
"""

from collections.abc import Sequence

import numpy as np

from agentgrammar.engine import Engine
from agentgrammar.errors import ModelError
from agentgrammar.grammar import Grammar
from agentgrammar.models.chunks import Stop, TokenChunk
from agentgrammar.models.local.network import Context
from agentgrammar.models.local.sampling import Sampler


class Decoding:
    """Writes at most `limit` tokens after `prompt`."""

    def __init__(
        self, engine: Engine, prompt: Sequence[int], grammar: Grammar, sampler: Sampler, limit: int
    ) -> None:
        compiled = engine.compile(grammar)
        engine.prepare(compiled)  # circuits compile while the model reads the prompt
        self.matcher = compiled.matcher()
        self.sampler = sampler
        self.context = Context(list(prompt))
        self.prompt_length = len(prompt)
        self._end = len(prompt) + limit
        self._stop_tokens = engine.vocabulary.stop_tokens

    @property
    def stop(self) -> Stop | None:
        """Why the turn is over, once it is."""
        if self.matcher.is_finished:
            return Stop("stop")
        return Stop("length") if len(self.context.tokens) >= self._end else None

    def advance(self, sampled: int | None) -> list[TokenChunk]:
        """Takes the model's token, or none at the start, and then the forced ones."""
        could_stop = self.matcher.can_stop
        chunks = [] if sampled is None else [self._accept(sampled)]
        if not self.stop:
            room = self._end - len(self.context.tokens)
            chunks += map(self._accept, self.matcher.forced_tokens()[:room])
        # In free text, which may stop anywhere, this would need each mask before its pass.
        if not (could_stop or self.stop) and (stop := self._forced_stop()) is not None:
            chunks.append(self._accept(stop))
        return chunks

    def _accept(self, token: int) -> TokenChunk:
        if not self.matcher.accept(token):
            raise ModelError(f"the grammar refused token {token}, which its mask allowed")
        self.context.tokens.append(token)
        return TokenChunk(token, budget_spent=self.matcher.budget_spent)

    def _forced_stop(self) -> int | None:
        """A stop token, if nothing else is allowed. Which of them the model likes is no matter."""
        if not self.matcher.can_stop:
            return None
        mask = self.matcher.bitmask()
        stops = [stop for stop in self._stop_tokens if int(mask[stop // 32]) >> stop % 32 & 1]
        allowed = np.bitwise_count(mask.view(np.uint32)).sum()
        return stops[0] if stops and len(stops) == allowed else None
