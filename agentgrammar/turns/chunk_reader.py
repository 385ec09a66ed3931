"""Parses a model's chunks into spans. Whatever the back end, its output is read here.

It also finds the texts that were cut at their token budgets. A back end that has a matcher says
where a budget ran out. Text from any other has no token boundaries, so it is measured here.
"""

from collections.abc import Iterator
from typing import Final

from agentgrammar.engine.spans import SpanReader, UnexpectedText
from agentgrammar.errors import ModelError
from agentgrammar.grammar import Grammar
from agentgrammar.grammar.spans import SpanEnd, SpanPiece, SpanText, token_budgets
from agentgrammar.models import Model, TextChunk, TokenChunk
from agentgrammar.models.chunks import as_bytes, forbidden_text

Located = tuple[SpanPiece, int]
"""A piece, and where it starts in the output, in bytes."""


class ChunkReader:
    def __init__(self, grammar: Grammar, model: Model) -> None:
        self.cuts: list[str] = []
        """The labels of the texts that have ended with no budget left."""
        self.reported = bytearray()
        """The output, as far as its spans are certain."""
        self.spans: Final = SpanReader(grammar, model.vocabulary)
        self._model = model
        self._budgets = token_budgets(grammar)
        self._spent_at: list[int] = []  # the offsets at which the back end said so
        self._start = 0  # of the text since the last edge of a span

    def read(self, chunk: TokenChunk | TextChunk) -> Iterator[Located]:
        """The pieces that are now certain. Raises `ModelError` where the output is forbidden."""
        start = self.spans.position
        try:
            if isinstance(chunk, TokenChunk):
                pieces = self.spans.feed_token(chunk.token)
            else:
                pieces = self.spans.feed(as_bytes(chunk.text))
        except UnexpectedText as error:
            return self._up_to_error(chunk, start, error)
        if chunk.budget_spent:
            self._spent_at.append(self.spans.position)
        return self._located(pieces)

    def finish(self) -> Iterator[Located]:
        """The last pieces of an output that can stop."""
        return self._located(self.spans.finish())

    def _up_to_error(
        self, chunk: TokenChunk | TextChunk, start: int, error: UnexpectedText
    ) -> Iterator[Located]:
        yield from self._located(error.pieces)
        if isinstance(chunk, TokenChunk):
            raise ModelError(f"the grammar forbids the model's token {chunk.token} at byte {start}")
        output = bytes(self.reported + self.spans.held)[:start] + as_bytes(chunk.text)
        raise forbidden_text("the model's output", output, error.offset)

    def _located(self, pieces: list[SpanPiece]) -> Iterator[Located]:
        for piece in pieces:
            offset = len(self.reported)
            if isinstance(piece, SpanText):
                self.reported += piece.text.encode()
            else:
                if isinstance(piece, SpanEnd) and piece.label in self._budgets:
                    if self._was_cut(piece.label):
                        self.cuts.append(piece.label)
                    self._spent_at = [spent for spent in self._spent_at if spent > offset]
                self._start = offset
            yield piece, offset

    def _was_cut(self, label: str) -> bool:
        budget = self._budgets[label]
        if any(self._start <= offset <= len(self.reported) for offset in self._spent_at):
            return True
        if self._model.vocabulary:
            return budget == 0  # an empty text may lie inside one token
        text, count = self.reported[self._start :].decode(), self._model.template.count
        spent = count(text)
        if spent > budget <= count(text[:-1]):  # the last character may be finished
            raise ModelError(f"the {label} has {spent} tokens, over its budget of {budget}")
        return spent >= budget
