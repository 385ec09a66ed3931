"""Reads a `SentencePieceProcessor`: `▁` is a space, and `<0x0A>` is a fallback byte.

A piece keeps its leading space. The tokenizer drops it at the start of a text, but a generation
always continues a prompt.
"""

from functools import cache
from typing import Any, Final

from agentgrammar.engine.tokenizers.table import TokenTable
from agentgrammar.errors import UserError

# The protobuf for `normalizer_spec { add_dummy_prefix: false remove_extra_whitespaces: false }`.
# Appended to a model, it overrides those two fields, for which the library has no stable setter.
_MID_TEXT_SETTINGS: Final = bytes.fromhex("1a04 1800 2000")


def read_sentencepiece(processor: Any, wrapper: Any) -> TokenTable:
    pieces = processor.id_to_piece(list(range(processor.get_piece_size())))
    _check_same_ids(wrapper, pieces)
    tokens: dict[int, bytes] = {}
    controls: dict[str, int] = {}
    for token, piece in enumerate(pieces):
        if processor.is_control(token) or processor.is_unknown(token):
            controls[piece] = token
        elif processor.is_byte(token):
            tokens[token] = bytes.fromhex(piece[3:5])
        elif not processor.is_unused(token):
            tokens[token] = _piece_bytes(piece)

    added = getattr(wrapper, "added_tokens_decoder", None)
    if not isinstance(added, dict):  # MistralCommonBackend has a method of this name, which raises
        added = {}
    for token, entry in added.items():
        if entry.special:
            controls[entry.content] = token
        else:
            tokens[token] = _piece_bytes(entry.content)

    @cache
    def mid_text_processor() -> Any:
        return type(processor)(model_proto=processor.serialized_model_proto() + _MID_TEXT_SETTINGS)

    def encode(text: str) -> list[int]:
        return list(mid_text_processor().encode(text))

    size = max(len(pieces), 1 + max(added, default=-1))
    return TokenTable(list(map(tokens.get, range(size))), controls, encode, frozenset(added))


def _piece_bytes(piece: str) -> bytes:
    return piece.replace("▁", " ").encode()


def _check_same_ids(wrapper: Any, pieces: list[str]) -> None:
    """Models that came from fairseq shift every id, which would make every mask wrong."""
    to_id = getattr(wrapper, "convert_tokens_to_ids", None)
    if to_id is not None and to_id(pieces[-1]) != len(pieces) - 1:
        raise UserError(
            f"{type(wrapper).__name__} renumbers the pieces of its SentencePiece model; "
            "load the tokenizer from a tokenizer.json"
        )
