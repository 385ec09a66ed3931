"""Arguments as one JSON object, which need no decoding."""

from agentgrammar.dialects import JsonArguments
from agentgrammar.grammar import Grammar
from agentgrammar.grammar.arguments.literals import LiteralBuilder
from agentgrammar.grammar.schema.build import Builder
from agentgrammar.grammar.schema.layout import layout_of
from agentgrammar.grammar.schema.normalise import Normaliser
from agentgrammar.protocols.calls.encodings.codec import Codec, Decoder, Style, of_text
from agentgrammar.tools.json_type import JsonType


class JsonCodec(Codec):
    def __init__(self, encoding: JsonArguments) -> None:
        self._sort_keys = encoding.sort_keys

    def grammar(self, type_: JsonType, style: Style) -> Grammar:
        if style == Style() and not self._sort_keys:
            return type_.grammar
        return super().grammar(type_, style)

    def decoder(self) -> Decoder:
        return of_text(str)

    def _builder(self, normaliser: Normaliser, *, any_order: bool) -> Builder:
        return LiteralBuilder(
            normaliser,
            layout_of("flexible"),
            lenient=True,
            any_order=any_order,
            order=str if self._sort_keys else None,
        )
