"""Turns what a back end generates, as tokens or as text, into the steps that an agent reads."""

from collections.abc import Callable, Sequence

from agentgrammar.engine import Vocabulary
from agentgrammar.engine.spans import SpanReader, UnexpectedText
from agentgrammar.errors import ModelError
from agentgrammar.grammar import Grammar
from agentgrammar.grammar.spans import SpanPiece
from agentgrammar.models.base import Step
from agentgrammar.models.budgets import Budgets

_QUOTED_BYTES = 40


class ForbiddenText(ModelError):
    """The output has left its grammar. `step` is what was certain up to there."""

    step: Step


class StepReader:
    """Reads one turn.

    Args:
        vocabulary: Needed to read tokens. With none, markers match by their spelling.
        count: Counts a text's tokens, for output whose chunks say nothing of where tokens end.
        subject: What an error calls the output.
    """

    def __init__(
        self,
        grammar: Grammar,
        vocabulary: Vocabulary | None = None,
        *,
        count: Callable[[str], int] | None = None,
        subject: str = "the model's output",
    ) -> None:
        self._spans = SpanReader(grammar, vocabulary)
        self._budgets = Budgets(grammar, count)
        self._subject = subject
        self._spellings = vocabulary.tokens if vocabulary else ()
        controls = vocabulary.control_tokens if vocabulary and self._budgets else {}
        self._control_sizes = {token: len(name.encode()) for name, token in controls.items()}
        self._size = 0
        self._tail = b""

    def tokens(self, tokens: Sequence[int], *, finished: bool = False) -> Step:
        """The step for tokens that a matcher has accepted. `finished` is its `is_finished`."""
        pieces: list[SpanPiece] = []
        for token in tokens:
            pieces += self._spans.feed_token(token)
            if self._budgets:
                size = len(self._spellings[token]) or self._control_sizes.get(token, 0)
                self._budgets.charge(size, 1)
        if finished:
            pieces += self._spans.finish()
        return self._step(pieces, len(tokens), finished)

    def text(self, data: bytes, tokens: int) -> Step:
        """The step for a chunk that took `tokens`. It may end inside a character."""
        if self._budgets:
            self._budgets.charge(len(data), tokens)
        try:
            pieces = self._spans.feed(data)
        except UnexpectedText as error:
            forbidden = ForbiddenText(self._describe_refusal(data, error.offset))
            forbidden.step = Step(error.pieces, tokens)
            raise forbidden from None
        self._size += len(data)
        self._tail = (self._tail + data)[-_QUOTED_BYTES:]
        return self._step(pieces, tokens, finished=False)

    def finish(self, tokens: int = 0) -> Step:
        """The last step of text that its writer ended. If that was too soon, it is not finished."""
        finished = self._spans.can_stop
        return self._step(self._spans.finish(), tokens, finished)

    def _step(self, pieces: list[SpanPiece], tokens: int, finished: bool) -> Step:
        cuts = tuple(self._budgets.cuts(pieces)) if self._budgets else ()
        return Step(pieces, tokens, finished, cuts)

    def _describe_refusal(self, data: bytes, offset: int) -> str:
        split = offset - self._size
        before = (self._tail + data[:split])[-_QUOTED_BYTES:].decode(errors="ignore")
        after = data[split : split + _QUOTED_BYTES].decode(errors="ignore")
        return (
            f"the grammar forbids {self._subject} at byte {offset}: "
            f"{after!r} can't follow {before!r}"
        )
