"""A logits processor for vLLM's current model runner, in which a request keeps its slot.

    vllm serve MODEL --logits-processors agentgrammar.integrations.vllm:GrammarLogitsProcessor

It is no entry point, which vLLM would load into every server, wanted or not.
"""

from typing import Any

import numpy as np
import torch
from vllm.v1.worker.gpu.sample.logits_processor import LogitsProcessor

from agentgrammar.integrations.vllm_batch import VLLMBatch, validate

__all__ = ["GrammarLogitsProcessor"]


class GrammarLogitsProcessor(LogitsProcessor):  # type: ignore[misc]
    def __init__(self, vllm_config: Any, req_states: Any) -> None:
        self._batch = VLLMBatch(vllm_config)
        self._states = req_states
        self._constrained = np.zeros(req_states.max_num_reqs, np.bool_)

    @classmethod
    def validate_params(cls, sampling_params: Any) -> None:
        validate(sampling_params)

    def add_request(self, req_idx: int, sampling_params: Any) -> bool:
        self._constrained[req_idx] = has_grammar = self._batch.admit(req_idx, sampling_params)
        return has_grammar

    def apply(self, logits: torch.Tensor, ctx: Any) -> torch.Tensor:
        if not self._constrained[ctx.idx_mapping_np].any():
            return logits
        # The latest tokens are only on the device, so this waits for it, once a step.
        columns = (ctx.expanded_idx_mapping, ctx.pos, ctx.input_ids)
        layout = torch.stack([column.long() for column in columns]).cpu().numpy()
        rows = np.flatnonzero(self._constrained[layout[0]])
        slots, positions, tokens = layout[:, rows]
        lengths = np.maximum(positions + 1 - self._states.prompt_len.np[slots], 0)
        return self._batch.constrain(
            logits, rows.tolist(), slots.tolist(), lengths.tolist(), tokens.tolist(), self._recall
        )

    def _recall(self, slot: int, start: int, end: int) -> list[int]:
        prompt = int(self._states.prompt_len.np[slot])
        return list(self._states.all_token_ids.gpu[slot, prompt + start : prompt + end].tolist())
