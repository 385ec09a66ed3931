"""What every encoding of arguments provides: a grammar for a schema, and a decoder."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

from agentgrammar.errors import GrammarError, LimitError, UnsupportedSchemaError
from agentgrammar.grammar import Grammar
from agentgrammar.grammar.nodes import NOTHING, Relaxed
from agentgrammar.grammar.schema.build import Builder
from agentgrammar.grammar.schema.cases import Schema
from agentgrammar.grammar.schema.layout import quote
from agentgrammar.grammar.schema.limits import too_deep
from agentgrammar.grammar.schema.loosening import Forced, Loosener, MarkedNormaliser
from agentgrammar.grammar.schema.normalise import Normaliser
from agentgrammar.grammar.spans import SpanPiece, SpanText
from agentgrammar.tools.json_type import JsonType

Decoder = Callable[[SpanPiece], str]
"""Takes each piece of one `ARGUMENTS` span, and gives the JSON that it adds."""


class Style(NamedTuple):
    """Which of a schema's grammars is wanted."""

    forced: Forced = Forced.ALL
    most_unordered_keys: float = 0
    """An object with no more keys than this takes them in any order."""


class Codec(ABC):
    def grammar(self, type_: JsonType, style: Style) -> Grammar:
        """It may leave more unenforced than the JSON grammar does, if that is checked anyway."""
        try:
            normaliser = MarkedNormaliser(type_.full_schema)
            builder = self._builder(normaliser, any_order=style.most_unordered_keys > 0)
            builder.most_unordered_keys = style.most_unordered_keys
            grammar = self._build(builder, Loosener(normaliser, style.forced), normaliser.root)
            normaliser.release()
        except RecursionError:
            raise too_deep() from None
        except LimitError:
            if not style.most_unordered_keys:
                raise
            return self.grammar(type_, Style(style.forced))  # declared order takes less work
        if grammar is NOTHING:
            raise GrammarError(
                "the dialect can write no arguments that fit the schema, since each would hold the "
                "marker that closes a string"
            )
        if not builder.unenforced:
            return grammar
        if style.forced is Forced.ALL and not type_.validates_all:
            checked = {gap.path for gap in type_.grammar.unenforced}
            for gap in builder.unenforced:
                if gap.path not in checked:
                    reason = f"this dialect's arguments aren't plain JSON, and in them {gap.reason}"
                    raise UnsupportedSchemaError(reason, gap.path)
        return Relaxed(grammar, builder.unenforced)

    @abstractmethod
    def decoder(self) -> Decoder:
        """A new decoder, for one call."""

    @abstractmethod
    def _builder(self, normaliser: Normaliser, *, any_order: bool) -> Builder:
        """A lenient builder that spells values in this encoding."""

    def _build(self, builder: Builder, loosener: Loosener, schema: Schema) -> Grammar:
        return builder.build([loosener.loosen(schema)])[0]


def of_text(convert: Callable[[str], str]) -> Decoder:
    """A decoder for an encoding that needs no labels."""
    return lambda piece: convert(piece.text) if isinstance(piece, SpanText) else ""


def escaped(text: str) -> str:
    """`text` as it is written inside a JSON string."""
    return quote(text)[1:-1]
