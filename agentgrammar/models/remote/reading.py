"""Reads a turn that a server writes, and holds it to the token budgets that a server may not count.

When a text overspends, the output is cut back to the budget and read again. What was over is never
reported. The model then asks the server for the rest of the turn, under a grammar that closes it.
Budgets are counted with the tokenizer, on the text alone, so they hold for frames of any size.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from agentgrammar.errors import ModelError
from agentgrammar.grammar import Grammar
from agentgrammar.grammar.nodes import Labelled, Text, descendants
from agentgrammar.grammar.spans import SpanEnd, SpanPiece, SpanStart, SpanText
from agentgrammar.models.base import Step
from agentgrammar.models.budgets import token_budgets
from agentgrammar.models.steps import ForbiddenText, StepReader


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


class TurnReader:
    def __init__(self, grammar: Grammar, count: Callable[[str], int]) -> None:
        self.budgets = token_budgets(grammar)
        self.cut: Cut | None = None
        """Set by a step that made a cut. The rest of that reply must be dropped."""
        self._grammar, self._count = grammar, count
        self._kept: dict[tuple[str, int], int] = {}  # the length of each cut text, by its start
        self._reported = 0  # characters and edges of spans
        self._reported_characters = 0
        self._restart()

    def text(self, text: str, tokens: int) -> Step:
        self.cut = None
        self._output.append(text)
        try:
            step = self._reader.text(text.encode(errors="surrogatepass"), tokens)
        except ForbiddenText as error:
            error.step = replace(error.step, pieces=list(self._unreported(error.step.pieces)))
            raise
        return self._within_budgets(step)

    def finish(self) -> Step:
        """Changes nothing if the turn can't end here."""
        return self._within_budgets(self._reader.finish())

    def _restart(self) -> None:
        self._reader = StepReader(self._grammar, subject="its reply")
        self._output: list[str] = []
        self._open: _OpenText | None = None
        self._read = self._read_characters = 0

    def _within_budgets(self, step: Step) -> Step:
        if not self.budgets:
            return step
        spent = set(step.cuts)
        for piece in step.pieces:
            opened = self._open
            if isinstance(piece, SpanText):
                self._read_characters += len(piece.text)
                if opened and self._overspends(opened, piece.text):
                    return replace(self._cut_back(opened), tokens=step.tokens)
            elif isinstance(piece, SpanStart) and piece.label in self.budgets:
                budget = self.budgets[piece.label]
                self._open = _OpenText(piece.label, self._read_characters, budget)
            elif opened:
                self._open = None
                if (opened.label, opened.start) in self._kept:
                    spent.add(opened.label)
        pieces = list(self._unreported(step.pieces))
        ended = (piece.label for piece in pieces if isinstance(piece, SpanEnd))
        return replace(step, pieces=pieces, cuts=[label for label in ended if label in spent])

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

    def _cut_back(self, opened: _OpenText) -> Step:
        text, start = opened.text, opened.start
        reported, budget = max(self._reported_characters - start, 0), self.budgets[opened.label]
        lengths = range(reported + 1, len(text))
        kept = reported + bisect_right(lengths, budget, key=lambda n: self._count(text[:n]))
        # A text that ended in a newline would close early on a marker of two.
        for marker in self._closing_markers(opened.label):
            while kept > reported and (text[:kept] + marker).find(marker) < kept:
                kept -= 1
        self._kept[opened.label, start] = kept
        cut = Cut(opened.label, "".join(self._output)[:start], text[:kept])
        self._restart()
        step = self.text(cut.before + cut.text, 0)
        self.cut = cut
        return step

    def _closing_markers(self, label: str) -> Iterator[str]:
        for node in descendants(self._grammar):
            match node:
                case Labelled(body=Text(until=str(marker))) if node.label == label:
                    yield marker

    def _unreported(self, pieces: Sequence[SpanPiece]) -> Iterator[SpanPiece]:
        """After a restart, the same pieces come again."""
        for piece in pieces:
            known = self._reported - self._read
            self._read += len(piece.text) if isinstance(piece, SpanText) else 1
            if self._read > self._reported:
                self._reported = self._read
                if isinstance(piece, SpanText):
                    piece = SpanText(piece.text[known:])
                    self._reported_characters += len(piece.text)
                yield piece
