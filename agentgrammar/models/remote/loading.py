"""The served model's tokenizer, which a client needs too, and the tokens that it adds.

`AutoTokenizer` would import torch, so the tokenizer is loaded more directly.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from transformers import PreTrainedTokenizerFast

from agentgrammar.dialects import Dialect
from agentgrammar.engine.tokenizers import find_stop_tokens
from agentgrammar.errors import UserError


@dataclass(frozen=True, slots=True)
class AddedTokens:
    stops: Mapping[int, str]
    """The spelling of each token that ends a turn, by its id."""
    specials: tuple[str, ...]
    """The spellings of the stops, and of all else that a server leaves out unless asked."""
    markers: tuple[str, ...]
    """The spellings of all but those that end a text."""

    @classmethod
    def of(cls, tokenizer: Any, config: Mapping[str, Any], dialect: Dialect) -> Self:
        added = tokenizer.added_tokens_decoder
        ends = find_stop_tokens(tokenizer, config)
        names = {id_: token.content for id_, token in added.items() if token.content.strip()}
        stops = {id_: name for id_, name in names.items() if id_ in ends or name in dialect.stops}
        return cls(
            stops,
            tuple(name for id_, name in names.items() if id_ in stops or added[id_].special),
            tuple(name for id_, name in names.items() if id_ not in ends),
        )


def load_tokenizer(source: str) -> Any:
    try:
        return PreTrainedTokenizerFast.from_pretrained(source)
    except (OSError, TypeError, ValueError) as error:
        raise UserError(
            f"can't load a tokenizer from {source!r}. Give tokenizer= the Hub id or the folder of "
            f"the served model's original, or a loaded tokenizer. transformers says: {error}"
        ) from error
