"""Gathers every id that ends a generation.

A tokenizer often names one and the model's configuration others: Llama 3 ends a text with
`<|end_of_text|>` but a turn with `<|eot_id|>`. Masking out the one that the model wants makes it
ramble, so all of them count. Nothing here touches the network.
"""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Final

from agentgrammar.engine.tokenizers.cores import layers
from agentgrammar.errors import UserError

_ATTRIBUTES: Final = ("eos_token_id", "eos_id", "stop_tokens", "eot_token")
_CONFIG_FILES: Final = ("config.json", "generation_config.json")


def find_stop_tokens(tokenizer: object, *configs: Mapping[str, Any]) -> set[int]:
    """The ids that the tokenizer names, or the config files beside it, or any of `configs`."""
    values = [_attribute(layer, name) for layer in layers(tokenizer) for name in _ATTRIBUTES]
    for config in (*_configs(str(getattr(tokenizer, "name_or_path", ""))), *configs):
        values.append(config.get("eos_token_id"))
        values.append((config.get("text_config") or {}).get("eos_token_id"))
    listed = (value if isinstance(value, list | tuple) else [value] for value in values)
    # SentencePiece says -1 for "none".
    return {token for ids in listed for token in ids if isinstance(token, int) and token >= 0}


def _attribute(layer: object, name: str) -> object:
    try:
        value = getattr(layer, name, None)
    except KeyError:  # tiktoken's eot_token, in an encoding without <|endoftext|>
        return None
    return value() if callable(value) else value


def _configs(name_or_path: str) -> Iterator[dict[str, Any]]:
    for name in _CONFIG_FILES if name_or_path else ():
        if path := _on_disk(name_or_path, name):
            try:
                config = json.loads(path.read_bytes())
            except (OSError, ValueError) as error:
                raise UserError(
                    f"can't read stop tokens from {path} ({error}); pass them as stop_tokens="
                ) from error
            if isinstance(config, dict):
                yield config


def _on_disk(name_or_path: str, name: str) -> Path | None:
    """The file `name` in a model's folder, or in the hub's cache if it has been downloaded."""
    folder = Path(name_or_path)
    if folder.exists():
        return folder / name if (folder / name).is_file() else None

    from huggingface_hub import try_to_load_from_cache

    try:
        cached = try_to_load_from_cache(name_or_path, name)
    except ValueError:  # not a hub id either
        return None
    return Path(cached) if isinstance(cached, str) else None
