"""Models: back ends that take a prompt and a grammar, and yield tokens or text.

Each is imported when it is first named, so torch and the native engine load only if they are used.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from agentgrammar.models.base import Model
from agentgrammar.models.chunks import Chunk, Stop, TextChunk, TokenChunk
from agentgrammar.models.prompts.chat import Prompt
from agentgrammar.models.sampling import Sampling

__all__ = [
    "Chunk",
    "LlamaCppModel",
    "Meant",
    "Model",
    "Prompt",
    "SGLangModel",
    "Sampling",
    "ScriptedModel",
    "Stop",
    "TextChunk",
    "TokenChunk",
    "TransformersModel",
    "VLLMModel",
]

if TYPE_CHECKING:
    from agentgrammar.models.remote.llama_cpp import LlamaCppModel
    from agentgrammar.models.remote.sglang import SGLangModel
    from agentgrammar.models.remote.vllm import VLLMModel
    from agentgrammar.models.scripted import Meant, ScriptedModel
    from agentgrammar.models.transformers import TransformersModel
else:
    _MODULES = {
        "LlamaCppModel": "remote.llama_cpp",
        "Meant": "scripted",
        "SGLangModel": "remote.sglang",
        "ScriptedModel": "scripted",
        "TransformersModel": "transformers",
        "VLLMModel": "remote.vllm",
    }

    def __getattr__(name: str) -> type:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
