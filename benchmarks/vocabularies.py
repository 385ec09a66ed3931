"""Real tokenizers, from 32k to 250k tokens, for benchmarks and tests.

Four come from the Hugging Face hub. The others ship inside packages that the Makefile installs
without their dependencies. Each is loaded by its maker's own library, and only when asked for.
"""

import base64
from collections.abc import Callable
from functools import partial
from importlib.metadata import distribution
from pathlib import Path
from typing import Any, Final

from agentgrammar.engine.vocabulary import Vocabulary


def package_file(package: str, path: str) -> Path:
    return Path(str(distribution(package).locate_file(path)))


def from_hub(name: str) -> Any:
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(name)


def llama3() -> Any:
    from llama_models.llama3.tokenizer import Tokenizer

    return Tokenizer(package_file("llama-models", "llama_models/llama3/tokenizer.model"))


def llama3_for_transformers() -> Any:
    """Llama 3 in the form that the hub serves. Converting it takes a few seconds."""
    from transformers import PreTrainedTokenizerFast
    from transformers.convert_slow_tokenizer import TikTokenConverter

    original = llama3()
    converter = TikTokenConverter(  # type: ignore[no-untyped-call]
        str(package_file("llama-models", "llama_models/llama3/tokenizer.model")),
        pattern=original.pat_str,
        extra_special_tokens=list(original.special_tokens),
    )
    return PreTrainedTokenizerFast(  # type: ignore[no-untyped-call]
        tokenizer_object=converter.converted(), eos_token="<|eot_id|>"
    )


def llama4() -> Any:
    from llama_models.llama4.tokenizer import Tokenizer

    return Tokenizer(package_file("llama-models", "llama_models/llama4/tokenizer.model"))


def qwen() -> Any:
    """qwen-agent can't be imported without its dependencies, so its settings are repeated here."""
    import tiktoken

    lines = package_file("qwen-agent", "qwen_agent/utils/qwen.tiktoken").read_bytes().splitlines()
    ranks = {base64.b64decode(token): int(rank) for token, rank in map(bytes.split, lines)}
    names = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", *(f"<|extra_{n}|>" for n in range(205))]
    return tiktoken.Encoding(
        "qwen",
        pat_str=(
            r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}"
            r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
        ),
        mergeable_ranks=ranks,
        special_tokens={name: token for token, name in enumerate(names, start=len(ranks))},
    )


def tekken() -> Any:
    from mistral_common.tokens.tokenizers.tekken import Tekkenizer

    path = package_file("mistral-common", "mistral_common/data/tekken_240911.json")
    return Tekkenizer.from_file(path)


def mistral_file() -> Path:
    """Mistral 7B's SentencePiece model: BPE with byte fallback."""
    return package_file("mistral-common", "mistral_common/data/tokenizer.model.v1")


def mistral() -> Any:
    from sentencepiece import SentencePieceProcessor

    return SentencePieceProcessor(model_file=str(mistral_file()))


TOKENIZERS: Final[dict[str, Callable[[], Any]]] = {
    "mistral": mistral,
    "t5": partial(from_hub, "google-t5/t5-small"),
    "smollm2": partial(from_hub, "HuggingFaceTB/SmolLM2-135M-Instruct"),
    "gpt2": partial(from_hub, "openai-community/gpt2"),
    "llama3": llama3,
    "tekken": tekken,
    "qwen": qwen,
    "llama4": llama4,
    "xlm-roberta": partial(from_hub, "FacebookAI/xlm-roberta-base"),
}
"""Loaders by name, smallest vocabulary first."""


def load_vocabulary(name: str) -> Vocabulary:
    return Vocabulary.from_tokenizer(TOKENIZERS[name]())
