"""One turn of a local model: its tokens, its place in the grammar, and the steps that it reports.

The model is asked only where there is a choice. Tokens that the grammar forces are added at once,
and go through the model together with the next pass.
"""

from collections.abc import Sequence

import numpy as np

from agentgrammar.engine import Engine
from agentgrammar.errors import ModelError
from agentgrammar.grammar import Grammar
from agentgrammar.models.base import Step
from agentgrammar.models.local.network import Context
from agentgrammar.models.local.sampling import Sampler
from agentgrammar.models.steps import StepReader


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
        self._reader = StepReader(grammar, engine.vocabulary)
        self._stop_tokens = engine.vocabulary.stop_tokens

    @property
    def is_over(self) -> bool:
        return self.matcher.is_finished or len(self.context.tokens) >= self._end

    def advance(self, sampled: int | None) -> Step:
        """Takes the model's token, or none at the start, and then the forced ones."""
        tokens = self.context.tokens
        start, could_stop = len(tokens), self.matcher.can_stop
        if sampled is not None:
            self._accept(sampled)
        if not self.is_over:
            for token in self.matcher.forced_tokens()[: self._end - len(tokens)]:
                self._accept(token)
        # In free text, which may stop anywhere, this would need each mask before its pass.
        if not (could_stop or self.is_over) and (stop := self._forced_stop()) is not None:
            self._accept(stop)
        return self._reader.tokens(tokens[start:], finished=self.matcher.is_finished)

    def _accept(self, token: int) -> None:
        if not self.matcher.accept(token):
            raise ModelError(f"the grammar refused token {token}, which its mask allowed")
        self.context.tokens.append(token)

    def _forced_stop(self) -> int | None:
        """A stop token, if nothing else is allowed. Which of them the model likes is no matter."""
        if not self.matcher.can_stop:
            return None
        mask = self.matcher.bitmask()
        stops = [stop for stop in self._stop_tokens if int(mask[stop // 32]) >> stop % 32 & 1]
        allowed = np.bitwise_count(mask.view(np.uint32)).sum()
        return stops[0] if stops and len(stops) == allowed else None
