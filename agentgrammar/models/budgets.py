"""Finds the labelled texts that used up their token budgets.

The matcher closes such a text but doesn't say so, and a `SpanReader` doesn't count tokens. So they
are counted here as the matcher counts them: a text is charged for each token that ends inside it.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence

from agentgrammar.errors import ModelError
from agentgrammar.grammar import Grammar
from agentgrammar.grammar.nodes import HAS_LABELS, Labelled, Text
from agentgrammar.grammar.spans import SpanEnd, SpanPiece, SpanText


def token_budgets(root: Grammar) -> dict[str, int]:
    """The `max_tokens` of each labelled text that has one."""
    budgets: dict[str, int] = {}
    pending, seen = [root], set()
    while pending:
        node = pending.pop()
        if node.traits & HAS_LABELS and node not in seen:
            seen.add(node)
            pending += node.children
            match node:
                case Labelled(label=label, body=Text(max_tokens=int(budget))):
                    budgets[label] = budget
    return budgets


class Budgets:
    """Follows one output. With `count`, a text is measured by itself and may not overspend."""

    def __init__(self, grammar: Grammar, count: Callable[[str], int] | None = None) -> None:
        self._budgets = token_budgets(grammar)
        self._count = count
        self._written = 0
        self._token_ends: list[int] = []
        self._start = self._end = 0  # of the text since the last edge of a span, in bytes
        self._chunks: list[str] = []

    def __bool__(self) -> bool:
        return bool(self._budgets)

    def charge(self, size: int, tokens: int) -> None:
        """Note that `tokens` more were written, which came to `size` bytes."""
        self._written += size
        self._token_ends += [self._written] * tokens

    def cuts(self, pieces: Sequence[SpanPiece]) -> Iterator[str]:
        """The labels of the texts that end among `pieces` with no budget left."""
        for piece in pieces:
            if isinstance(piece, SpanText):
                self._chunks.append(piece.text)
                self._end += len(piece.text.encode())
                continue
            budget = self._budgets.get(piece.label) if isinstance(piece, SpanEnd) else None
            if budget is not None and self._spent(piece.label, budget) >= budget:
                yield piece.label
            self._start = self._end
            self._chunks.clear()

    def _spent(self, label: str, budget: int) -> int:
        if self._count is None:
            ends = self._token_ends
            return bisect_right(ends, self._end) - bisect_right(ends, self._start)
        text = "".join(self._chunks)
        spent = self._count(text)
        if spent > budget <= self._count(text[:-1]):  # the last character may be finished
            raise ModelError(f"the {label} has {spent} tokens, over its budget of {budget}")
        return spent
