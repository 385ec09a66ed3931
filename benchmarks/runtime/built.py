"""Models with random weights, built from configs, for a machine with no network.

A pass takes as long as with real weights. `Replaying` has one write recorded calls all the same,
by raising the logit of the recording's next token, for our runtime and for `generate` alike.
"""

from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, Final

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from agentgrammar.dialects import named_dialect
from agentgrammar.messages import UserMessage
from agentgrammar.models import Prompt, TransformersModel
from agentgrammar.models.local.context import Feed
from agentgrammar.models.local.device import upload_integers
from agentgrammar.tools import tool
from agentgrammar.turns import Request, prepare
from benchmarks.accuracy.bench import greedy
from benchmarks.accuracy.task_list import TASKS
from benchmarks.accuracy.worlds import tools_of
from benchmarks.runtime.subject import Case, Subject
from benchmarks.vocabularies import llama3_for_transformers, package_file

_HEADS: Final = {"hidden_size": 1024, "num_attention_heads": 16, "num_key_value_heads": 4}
DENSE: Final = {"model_type": "llama", "num_hidden_layers": 28, "intermediate_size": 2048, **_HEADS}
"""The shape of granite-4.0-350m."""
HYBRID: Final = {
    "model_type": "lfm2",
    "num_hidden_layers": 16,
    "intermediate_size": 6656,
    "layer_types": ["conv", "conv", "full_attention"] * 5 + ["conv"],
    **_HEADS,
}
"""About that of LFM2-350M."""

_CERTAIN: Final = 100


def save(shape: Mapping[str, Any], folder: Path) -> str:
    tokenizer = _tokenizer()
    ids = {"eos_token_id": tokenizer.eos_token_id, "pad_token_id": tokenizer.eos_token_id}
    sizes = {"vocab_size": len(tokenizer), "max_position_embeddings": 8192}
    config = AutoConfig.for_model(**shape, **ids, **sizes, tie_word_embeddings=True)
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(config).bfloat16().save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


@cache
def _tokenizer() -> Any:
    """Llama 3's, with the chat template of Qwen2.5."""
    tokenizer = llama3_for_transformers()
    tokenizer.add_special_tokens({"eos_token": "<|im_end|>"})
    tokenizer.add_tokens(["<|im_start|>", "<tool_call>", "</tool_call>"])
    template = package_file("trl", "trl/chat_templates/qwen2_5.jinja")
    tokenizer.chat_template = template.read_text(encoding="utf-8")
    return tokenizer


class Replaying(Subject):
    def __init__(self, source: str) -> None:
        super().__init__(source)
        self._recordings: dict[tuple[int, ...], list[int]] = {}  # by their prompts

    async def cases(self) -> list[Case]:
        """The tasks of the accuracy study that have one request, with their calls recorded."""
        cases, spelling = [], named_dialect("hermes").calls
        with self.model() as model:
            for task in (task for task in TASKS if task.calls and len(task.prompts) == 1):
                tools = [tool(one).spec for one in tools_of(task.world())]
                request = Request([UserMessage(*task.prompts)], tools=tools, settings=greedy(200))
                text = spelling.write((call.name, call.arguments) for call in task.calls)
                prompt = tuple((await prepare(model, request)).prompt.tokens)
                self._recordings[prompt] = self.tokenizer.encode(text + self.tokenizer.eos_token)
                cases.append(Case(request, lambda calls, task=task: tuple(calls) == task.calls))
        return cases

    def model(self, **options: Any) -> TransformersModel:
        model = super().model(**options)
        network = model._scheduler._batcher._network
        forward = network.forward

        def steered(feeds: Sequence[Feed]) -> torch.Tensor:
            places = [
                (context.tokens, context.read + size + drafted)
                for context, size, draft in feeds
                for drafted in range(len(draft) + 1)
            ]
            return self._raised(forward(feeds), places)

        network.forward = steered
        return model

    def generate(self, prompt: Prompt, **options: Any) -> list[int]:
        def steered(ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
            return self._raised(scores, [(prompt.tokens, ids.shape[1])])

        processors = [steered, *options.pop("logits_processor", ())]
        return super().generate(prompt, logits_processor=processors, **options)

    def _raised(
        self, logits: torch.Tensor, places: list[tuple[Sequence[int], int]]
    ) -> torch.Tensor:
        """Each place is a turn's tokens, and the position that its row of `logits` is for."""
        wanted = []
        for row, (tokens, at) in enumerate(places):
            for prompt, output in self._recordings.items():
                is_due = 0 <= at - len(prompt) < len(output)
                if is_due and prompt == tuple(tokens[: len(prompt)]):
                    wanted.append(row * logits.shape[1] + output[at - len(prompt)])
        indices = upload_integers(wanted, logits.device)
        return logits.flatten().index_fill(0, indices, _CERTAIN).view_as(logits)
