"""Reads a `SentencePieceProcessor`: `▁` is a space, and `<0x0A>` is a fallback byte.

A piece keeps its leading space. The tokenizer drops it at the start of a text, but a generation
always continues a prompt.
"""

import copy
from functools import cache
from typing import Any

from agentgrammar.engine.tokenizers.table import TokenTable
from agentgrammar.errors import UserError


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

    added = getattr(wrapper, "added_tokens_decoder", {})
    for token, entry in added.items():
        if entry.special:
            controls[entry.content] = token
        else:
            tokens[token] = _piece_bytes(entry.content)

    @cache
    def mid_text_processor() -> Any:
        private = copy.deepcopy(processor)
        private.override_normalizer_spec(add_dummy_prefix=False, remove_extra_whitespaces=False)
        return private

    def encode(text: str) -> list[int]:
        options = {"add_bos": False, "add_eos": False, "enable_sampling": False}
        return list(mid_text_processor().encode(text, out_type=int, **options))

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
