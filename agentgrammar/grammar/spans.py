"""What a parser reports of a text: its labelled spans, as a stream of properly nested pieces."""

from dataclasses import dataclass

from agentgrammar.grammar.nodes import HAS_LABELS, Grammar, Labelled, Text


@dataclass(frozen=True, slots=True)
class SpanStart:
    label: str


@dataclass(frozen=True, slots=True)
class SpanText:
    """Whole characters, which belong to every span that is open."""

    text: str


@dataclass(frozen=True, slots=True)
class SpanEnd:
    label: str


SpanPiece = SpanStart | SpanText | SpanEnd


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
