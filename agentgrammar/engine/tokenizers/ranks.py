"""Reads tiktoken and Tekken, which keep their tokens as bytes and rank them by id."""

from typing import Any

from agentgrammar.engine.tokenizers.table import TokenTable


def read_tiktoken(encoding: Any, wrapper: Any) -> TokenTable:
    def token_bytes(token: int) -> bytes | None:
        try:
            return bytes(encoding.decode_single_token_bytes(token))
        except KeyError:  # a gap between the ranks and the special tokens
            return None

    controls = {name: encoding.encode_single_token(name) for name in encoding.special_tokens_set}
    tokens = list(map(token_bytes, range(encoding.n_vocab)))
    spelled = {data[0] for data in tokens if data and len(data) == 1}

    def encode(text: str) -> list[int]:
        # tiktoken panics on a byte that has no token.
        return list(encoding.encode_ordinary(text)) if spelled.issuperset(text.encode()) else []

    return TokenTable(tokens, controls, encode)


def read_tekken(tekken: Any, wrapper: Any) -> TokenTable:
    first = tekken.num_special_tokens
    controls = {tekken.id_to_piece(token): token for token in range(first)}
    tokens = [None] * first + list(map(tekken.id_to_byte_piece, range(first, tekken.n_words)))
    return TokenTable(tokens, controls, lambda text: tekken.encode(text, bos=False, eos=False))
