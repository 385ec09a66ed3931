"""Loads a model and its tokenizer from the Hugging Face Hub or a folder.

The defaults suit the machine: accelerate places the weights, and no downloaded code runs unless
the user asks for it.
"""

from collections.abc import Mapping
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from agentgrammar.errors import UserError

# The options that say where files come from, which the tokenizer must share.
_SOURCE_OPTIONS = (
    "cache_dir",
    "force_download",
    "gguf_file",
    "local_files_only",
    "proxies",
    "revision",
    "subfolder",
    "token",
    "trust_remote_code",
)


def load_tokenizer(source: str, options: Mapping[str, Any]) -> Any:
    shared = {name: options[name] for name in _SOURCE_OPTIONS if name in options}
    return _load(AutoTokenizer, source, shared)


def load_model(source: str, options: Mapping[str, Any]) -> Any:
    defaults = {"device_map": "auto"}
    if "torch_dtype" not in options:
        # Most CPUs emulate half precision, at several times the cost.
        defaults["dtype"] = "auto" if torch.accelerator.is_available() else "float32"
    return _load(AutoModelForCausalLM, source, {**defaults, **options})


def _load(auto_class: Any, source: str, options: Mapping[str, Any]) -> Any:
    try:
        return auto_class.from_pretrained(source, **{"trust_remote_code": False, **options})
    except (OSError, TypeError, ValueError) as error:
        raise UserError(
            f"can't load the model {source!r}. It should be the id of a language model on the "
            f"Hugging Face Hub, or a folder that holds one. transformers says: {error}"
        ) from error
