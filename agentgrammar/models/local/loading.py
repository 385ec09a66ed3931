"""Loads a model and its tokenizer from the Hugging Face Hub or a folder.

The defaults suit the machine: accelerate places the weights, and no downloaded code runs unless
the user asks for it.
"""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import torch
from transformers import (
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoTokenizer,
    PreTrainedConfig,
)
from transformers.models.auto.modeling_auto import (
    MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES,
)

from agentgrammar.errors import UserError
from agentgrammar.models.local.device import has_bfloat16, is_out_of_memory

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
    # Where mistral-common is installed, the default is its tokenizer, which has no chat template.
    return _load(AutoTokenizer, source, {**_source_options(options), "mistral_format": False})


def load_model(source: str, options: Mapping[str, Any]) -> Any:
    config: dict[str, Any] = {}
    with suppress(OSError, TypeError, ValueError):  # loading will say what is wrong
        config, _ = PreTrainedConfig.get_config_dict(source, **_source_options(options))
    options = {"device_map": "auto", **options}
    if "torch_dtype" not in options:
        saved = config.get("dtype") or config.get("torch_dtype")
        options.setdefault("dtype", default_dtype(options["device_map"], saved))
    return _load(_auto_class(config, options), source, options)


def default_dtype(device_map: object, saved: str | None) -> str:
    """`saved` is the checkpoint's own, which `"auto"` stands for."""
    places = device_map.values() if isinstance(device_map, Mapping) else [device_map]
    on_host = all(place is None or str(place) in ("cpu", "disk") for place in places)
    if on_host or not torch.accelerator.is_available():
        return "bfloat16" if saved == "bfloat16" and has_bfloat16() else "float32"
    if torch.cuda.is_available() and not torch.cuda.is_bf16_supported(including_emulation=False):
        return "float16"
    return "auto"


def _source_options(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: options[name] for name in _SOURCE_OPTIONS if name in options}


def _auto_class(config: Mapping[str, Any], options: Mapping[str, Any]) -> Any:
    """transformers lists many chat models that can also see only as image-text-to-text."""
    kind = config.get("model_type")
    has_own_code = "AutoModelForCausalLM" in config.get("auto_map", ())
    if (
        kind in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES
        and kind not in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
        and not (has_own_code and options.get("trust_remote_code"))
    ):
        return AutoModelForImageTextToText
    return AutoModelForCausalLM


def _load(auto_class: Any, source: str, options: Mapping[str, Any]) -> Any:
    try:
        return auto_class.from_pretrained(source, **{"trust_remote_code": False, **options})
    except (OSError, TypeError, ValueError) as error:
        raise UserError(
            f"can't load the model {source!r}. It should be the id of a language model on the "
            f"Hugging Face Hub, or a folder that holds one. transformers says: {error}"
        ) from error
    except ImportError as error:
        raise UserError(f"the model {source!r} needs a package that is missing: {error}") from error
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        raise UserError(
            f"the model {source!r} doesn't fit in memory; try a smaller dtype, a "
            f"quantization_config or max_memory ({error})"
        ) from error
