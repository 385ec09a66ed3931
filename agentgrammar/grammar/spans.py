"""What a parser reports of a text: its labelled spans, as a stream of properly nested pieces."""

from dataclasses import dataclass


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
