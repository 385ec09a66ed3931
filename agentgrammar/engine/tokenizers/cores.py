"""Finds the core inside a tokenizer's wrappers, and hands it to the reader for its library."""

from collections.abc import Callable
from typing import Any, Final

from agentgrammar.engine.tokenizers.huggingface import read_huggingface
from agentgrammar.engine.tokenizers.ranks import read_tekken, read_tiktoken
from agentgrammar.engine.tokenizers.sentencepiece import read_sentencepiece
from agentgrammar.engine.tokenizers.table import TokenTable
from agentgrammar.errors import UserError

# By a method that only this kind of core has. A reader takes the core and its outermost wrapper.
_READERS: Final[dict[str, Callable[[Any, Any], TokenTable]]] = {
    "get_added_tokens_decoder": read_huggingface,
    "decode_single_token_bytes": read_tiktoken,
    "id_to_byte_piece": read_tekken,
    "get_piece_size": read_sentencepiece,
}

# Where transformers, mistral-common, llama-models and models' own code keep what they wrap.
_INNER: Final = (
    "backend_tokenizer",
    "sp_model",
    "instruct_tokenizer",
    "tokenizer",
    "model",
    "_model",
)
_MAX_LAYERS: Final = 8


def read_tokenizer(tokenizer: object) -> TokenTable:
    core = layers(tokenizer)[-1]
    for method, read in _READERS.items():
        if hasattr(core, method):
            return read(core, tokenizer)
    if isinstance(tokenizer, str):
        raise UserError(
            f"expected a tokenizer, not the name {tokenizer!r}; "
            "load it with transformers.AutoTokenizer.from_pretrained()"
        )
    raise UserError(
        f"can't tell the bytes of a {type(tokenizer).__name__}'s tokens: it is not built on "
        "tokenizers, tiktoken, SentencePiece or Tekken; pass them to Vocabulary() yourself"
    )


def layers(tokenizer: object) -> list[Any]:
    """`tokenizer` and what it wraps, from the outside in, down to the core if it has one."""
    found = [tokenizer]
    while len(found) < _MAX_LAYERS and not any(hasattr(found[-1], name) for name in _READERS):
        candidates = (getattr(found[-1], name, None) for name in _INNER)
        inner = next((candidate for candidate in candidates if candidate is not None), None)
        if inner is None:
            break
        found.append(inner)
    return found
