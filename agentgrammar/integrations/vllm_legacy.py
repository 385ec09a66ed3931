"""A logits processor for vLLM's original model runner, in which requests move between rows.

It is for the releases that have `vllm.v1.sample.logits_processor`.
"""

from typing import Any

import torch
from vllm.v1.sample.logits_processor import LogitsProcessor, MoveDirectionality

from agentgrammar.integrations.vllm_batch import VLLMBatch, validate

__all__ = ["GrammarLogitsProcessor"]


class GrammarLogitsProcessor(LogitsProcessor):  # type: ignore[misc]
    def __init__(self, vllm_config: Any, device: torch.device, is_pin_memory: bool) -> None:
        self._batch = VLLMBatch(vllm_config)
        self._tokens: dict[int, list[int]] = {}  # by row, the lists that vLLM appends to

    @classmethod
    def validate_params(cls, sampling_params: Any) -> None:
        validate(sampling_params)

    def is_argmax_invariant(self) -> bool:
        return False

    def update_state(self, batch_update: Any) -> None:
        if batch_update is None:
            return
        tokens = self._tokens
        for row in batch_update.removed:
            self._batch.leave(row)
        for row, sampling_params, _, output_tokens in batch_update.added:
            self._batch.admit(row, sampling_params)
            tokens[row] = output_tokens
        for source, target, direction in batch_update.moved:
            self._batch.move(source, target, swap=direction == MoveDirectionality.SWAP)
            tokens[source], tokens[target] = tokens.get(target, []), tokens.get(source, [])
        self._tokens = {row: tokens[row] for row in self._batch}

    def apply(self, logits: torch.Tensor) -> torch.Tensor:
        if not self._tokens:
            return logits
        rows = list(self._tokens)
        lengths = [len(tokens) for tokens in self._tokens.values()]
        last_tokens = [tokens[-1] if tokens else -1 for tokens in self._tokens.values()]
        return self._batch.constrain(logits, rows, rows, lengths, last_tokens, self._recall)

    def _recall(self, row: int, start: int, end: int) -> list[int]:
        return self._tokens[row][start:end]
