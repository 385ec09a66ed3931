"""Parses a model's chunks into spans. Whatever the back end, its output is read here.

It also finds the texts that were cut at their token budgets. A back end that has a matcher says
where a budget ran out. Text from any other has no token boundaries, so it is measured here.
"""

from collections.abc import Iterator

from agentgrammar.engine.spans import SpanReader, UnexpectedText
from agentgrammar.errors import ModelError
from agentgrammar.grammar import Grammar
from agentgrammar.grammar.spans import SpanEnd, SpanPiece, SpanText, token_budgets
from agentgrammar.models import Model, TextChunk, TokenChunk
from agentgrammar.models.chunks import as_bytes, forbidden_text


class ChunkReader:
    def __init__(self, grammar: Grammar, model: Model) -> None:
        self.cuts: list[str] = []
        """The labels of the texts that have ended with no budget left."""
        self._model = model
        self._spans = SpanReader(grammar, model.vocabulary)
        self._budgets = token_budgets(grammar)
        self._text = bytearray()  # the output of a back end that yields text
        self._spent_at: list[int] = []  # the offsets at which the back end said so
        self._start = self._end = 0  # of the text since the last edge of a span

    @property
    def can_stop(self) -> bool:
        return self._spans.can_stop

    def read(self, chunk: TokenChunk | TextChunk) -> Iterator[SpanPiece]:
        """The pieces that are now certain. Raises `ModelError` where the output is forbidden."""
        try:
            if isinstance(chunk, TokenChunk):
                pieces = self._spans.feed_token(chunk.token)
            else:
                self._text += (data := as_bytes(chunk.text))
                pieces = self._spans.feed(data)
        except UnexpectedText as error:
            yield from error.pieces
            if isinstance(chunk, TokenChunk):
                reason = f"the grammar forbids the model's token {chunk.token}"
                raise ModelError(f"{reason} at byte {error.offset}") from None
            raise forbidden_text("the model's output", bytes(self._text), error.offset) from None
        if chunk.budget_spent:
            self._spent_at.append(self._spans.position)
        yield from self._noting_cuts(pieces)

    def finish(self) -> list[SpanPiece]:
        """The last pieces of an output that can stop."""
        return self._noting_cuts(self._spans.finish())

    def _noting_cuts(self, pieces: list[SpanPiece]) -> list[SpanPiece]:
        for piece in pieces:
            if isinstance(piece, SpanText):
                self._end += len(piece.text.encode())
                continue
            if isinstance(piece, SpanEnd) and piece.label in self._budgets:
                if self._was_cut(piece.label):
                    self.cuts.append(piece.label)
                self._spent_at = [offset for offset in self._spent_at if offset > self._end]
            self._start = self._end
        return pieces

    def _was_cut(self, label: str) -> bool:
        budget = self._budgets[label]
        if any(self._start <= offset <= self._end for offset in self._spent_at):
            return True
        if not self._text:
            return budget == 0  # an empty text may lie inside one token
        text, count = self._text[self._start : self._end].decode(), self._model.template.count
        spent = count(text)
        if spent > budget <= count(text[:-1]):  # the last character may be finished
            raise ModelError(f"the {label} has {spent} tokens, over its budget of {budget}")
        return spent >= budget
