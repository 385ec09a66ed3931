"""Follows what a server writes, and holds it to the token budgets that a server may not count.

When a text overspends, the output is cut back to the budget, and what was over is never passed on.
The model then asks the server for the rest of the turn, under a grammar that closes that text.
Budgets are counted with the tokenizer, on the text alone, so they hold for frames of any size.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from agentgrammar.engine.spans import SpanReader, UnexpectedText
from agentgrammar.errors import ModelError
from agentgrammar.grammar import Grammar
from agentgrammar.grammar.nodes import Labelled, Text, descendants
from agentgrammar.grammar.spans import SpanPiece, SpanStart, SpanText, token_budgets
from agentgrammar.models.chunks import TextChunk, as_bytes, forbidden_text


@dataclass(frozen=True, slots=True)
class Cut:
    """The output so far: what came `before` a text that has spent its budget, and that `text`."""

    label: str
    before: str
    text: str


@dataclass(slots=True)
class _OpenText:
    label: str
    start: int
    """In characters of the output."""
    safe_bytes: int
    """No token is shorter than a byte, so up to this size the text needn't be counted."""
    text: str = ""


class BudgetKeeper:
    """Its methods yield the output that is safe to pass on, and raise where it is forbidden."""

    def __init__(self, grammar: Grammar, count: Callable[[str], int]) -> None:
        self.budgets = token_budgets(grammar)
        self.cut: Cut | None = None
        """Set when a text has just been cut. The rest of that reply must be dropped."""
        self._grammar, self._count = grammar, count
        self._kept: dict[tuple[str, int], int] = {}  # the length of each cut text, by its start
        self._output = ""
        self._passed = 0  # characters of the output
        self._restart()

    @property
    def can_stop(self) -> bool:
        return self._spans.can_stop

    def read(self, text: str, tokens: int) -> Iterator[TextChunk]:
        self.cut = None
        self._output += text
        try:
            self._follow(self._spans.feed(as_bytes(text)))
        except UnexpectedText as error:
            output = as_bytes(self._output)
            self._output = output[: error.offset].decode(errors="ignore")
            yield self._pass_on(tokens)
            raise forbidden_text("its reply", output, error.offset) from None
        yield self._pass_on(tokens)

    def finish(self) -> Iterator[TextChunk]:
        """Changes nothing if the turn can't end here."""
        self._follow(self._spans.finish())
        yield self._pass_on(0)

    def _restart(self) -> None:
        self._spans = SpanReader(self._grammar)
        self._open: _OpenText | None = None
        self._certain = 0  # characters whose spans are known

    def _pass_on(self, tokens: int) -> TextChunk:
        # Text whose span isn't known yet might still be cut.
        end = self._certain if self.budgets and not self.cut else len(self._output)
        text, self._passed = self._output[self._passed : end], max(end, self._passed)
        return TextChunk(text, tokens, budget_spent=self.cut is not None)

    def _follow(self, pieces: Sequence[SpanPiece]) -> None:
        for piece in pieces:
            if isinstance(piece, SpanText):
                self._certain += len(piece.text)
                if self._open and self._overspends(self._open, piece.text):
                    self._cut_back(self._open)
                    return
            elif isinstance(piece, SpanStart) and piece.label in self.budgets:
                self._open = _OpenText(piece.label, self._certain, self.budgets[piece.label])
            else:
                self._open = None

    def _overspends(self, opened: _OpenText, more: str) -> bool:
        opened.text += more
        budget, kept = self.budgets[opened.label], self._kept.get((opened.label, opened.start))
        if kept is not None:
            if opened.text[kept:].strip():  # the newlines between two parts may pass for text
                raise ModelError(f"the {opened.label} goes on after its {budget} tokens")
            return False
        size = len(opened.text.encode())
        if size <= opened.safe_bytes:
            return False
        room = budget - self._count(opened.text)
        opened.safe_bytes = size + room
        return room < 0

    def _cut_back(self, opened: _OpenText) -> None:
        text, start = opened.text, opened.start
        passed, budget = max(self._passed - start, 0), self.budgets[opened.label]
        lengths = range(passed + 1, len(text))
        kept = passed + bisect_right(lengths, budget, key=lambda n: self._count(text[:n]))
        # A text that ended in a newline would close early on a marker of two.
        for marker in self._closing_markers(opened.label):
            while kept > passed and (text[:kept] + marker).find(marker) < kept:
                kept -= 1
        self._kept[opened.label, start] = kept
        self.cut = Cut(opened.label, self._output[:start], text[:kept])
        self._restart()  # a span reader can't go back
        self._output = self.cut.before + self.cut.text
        self._follow(self._spans.feed(self._output.encode()))

    def _closing_markers(self, label: str) -> Iterator[str]:
        for node in descendants(self._grammar):
            match node:
                case Labelled(body=Text(until=str(marker))) if node.label == label:
                    yield marker
