"""Stand-ins for the few names that the adapters import from vLLM 0.35 and 0.28 and SGLang 1.0.

Neither host installs without a GPU. The tests play the host's part as its source does.
"""

import enum
import importlib
import sys
from types import ModuleType, SimpleNamespace

import pytest

from tests.integrations.oracle import tokenizer
from tests.torch_threads import one_thread  # noqa: F401


class GrammarObject:
    def __init__(self):
        self.finished = False
        self.current_token = None


class InvalidGrammarObject:
    def __init__(self, error_message):
        self.error_message = error_message


def stand_ins():
    backends, choices = {}, ["xgrammar"]
    serving = SimpleNamespace(
        constrained_json_max_whitespace_cnt=None, constrained_json_disable_any_whitespace=False
    )
    return {
        "vllm.tokenizers": {"cached_tokenizer_from_config": lambda config: tokenizer()},
        "vllm.v1.worker.gpu.sample.logits_processor": {"LogitsProcessor": object},
        "vllm.v1.sample.logits_processor": {
            "LogitsProcessor": object,
            "MoveDirectionality": enum.Enum("MoveDirectionality", "UNIDIRECTIONAL SWAP"),
        },
        "sglang.srt.constrained.base_grammar_backend": {
            "BaseGrammarBackend": object,
            "BaseGrammarObject": GrammarObject,
            "InvalidGrammarObject": InvalidGrammarObject,
            "GRAMMAR_BACKEND_REGISTRY": backends,
            "register_grammar_backend": backends.__setitem__,
        },
        "sglang.srt.runtime_context": {"get_serving": lambda: serving},
        "sglang.srt.server_args": {
            "GRAMMAR_BACKEND_CHOICES": choices,
            "add_grammar_backend_choices": choices.extend,
        },
    }


@pytest.fixture
def adapter(monkeypatch):
    """Imports a module of `agentgrammar.integrations` anew, over the stand-ins."""
    for name, members in stand_ins().items():
        monkeypatch.setitem(sys.modules, name, ModuleType(name))
        vars(sys.modules[name]).update(members)
    yield lambda name: importlib.import_module(f"agentgrammar.integrations.{name}")
    for name in ("vllm", "vllm_legacy", "vllm_batch", "sglang"):
        sys.modules.pop(f"agentgrammar.integrations.{name}", None)
