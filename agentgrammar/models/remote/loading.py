"""The model's small files, which a client needs too: its tokenizer and its generation config.

`AutoTokenizer` and `GenerationConfig` would import torch, so these read the files more directly.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from transformers import PreTrainedTokenizerFast
from transformers.utils.hub import cached_file

from agentgrammar.dialects import Dialect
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
        named = config.get("eos_token_id")
        ends = {tokenizer.eos_token_id, *(named if isinstance(named, list) else [named])}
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


def load_generation_config(source: str) -> dict[str, Any]:
    """What `generation_config.json` sets, or nothing if the model has no such file."""
    try:
        path = cached_file(source, "generation_config.json") if source else None
    except (OSError, ValueError):
        return {}
    try:
        config = json.loads(Path(path).read_bytes()) if path else {}
        return {name: value for name, value in config.items() if value is not None}
    except (OSError, ValueError, AttributeError) as error:
        raise UserError(f"{path} is not a JSON object: {error}") from error
