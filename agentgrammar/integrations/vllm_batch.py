"""What the processors for vLLM's two interfaces share.

A request names its grammar in `extra_args`, which over HTTP is `vllm_xargs`.
"""

import json
import logging
from collections.abc import Sequence
from typing import Any, Final

import torch
from vllm.tokenizers import cached_tokenizer_from_config

from agentgrammar.engine import Engine, Vocabulary
from agentgrammar.errors import GrammarError
from agentgrammar.grammar import Grammar
from agentgrammar.integrations.batch import Batch, Recall
from agentgrammar.integrations.requests import BUILDERS, compile_for_request, read
from agentgrammar.models.local.device import staging, upload, upload_integers
from agentgrammar.models.local.sampling import masked

_PREFIX: Final = "agentgrammar"
_KINDS: Final = {f"{_PREFIX}_{kind}": kind for kind in BUILDERS}
_LOGGER: Final = logging.getLogger("agentgrammar")


def validate(sampling_params: Any) -> None:
    """Raises the `ValueError` that vLLM answers with status 400."""
    try:
        grammar = _grammar_of(sampling_params)
    except GrammarError as error:
        raise ValueError(f"agentgrammar: {error}") from None
    if grammar is not None and (sampling_params.min_tokens or sampling_params.structured_outputs):
        raise ValueError(
            "agentgrammar: min_tokens and structured outputs can't go with a grammar, "
            "since together they may leave no token"
        )


def _grammar_of(sampling_params: Any) -> Grammar | None:
    arguments = sampling_params.extra_args or {}
    names = [name for name in arguments if name.startswith(_PREFIX)]
    if not names:
        return None
    if len(names) > 1 or names[0] not in _KINDS:
        raise GrammarError(f"give exactly one of {', '.join(_KINDS)}")
    value = arguments[names[0]]
    try:
        text = value if isinstance(value, str) else json.dumps(value)
    except (TypeError, ValueError, RecursionError) as error:
        raise GrammarError(f"{names[0]} must be text or JSON: {error}") from None
    if _KINDS[names[0]] in ("regex", "ebnf") and text is not value:
        raise GrammarError(f"{names[0]} must be text")
    return read(_KINDS[names[0]], text)


class VLLMBatch(Batch):
    def __init__(self, vllm_config: Any) -> None:
        model = vllm_config.model_config
        tokenizer = cached_tokenizer_from_config(model)
        # Those at which vLLM itself stops.
        configured = model.try_get_generation_config().get("eos_token_id")
        listed = configured if isinstance(configured, list) else [configured]
        named = (getattr(tokenizer, "eos_token_id", None), *listed)
        stops = [token for token in named if token is not None]
        size = model.get_vocab_size()
        vocabulary = Vocabulary.from_tokenizer(tokenizer, size=size, stop_tokens=stops or None)
        super().__init__(Engine(vocabulary))
        self._words = -(-size // 32)

    def admit(self, slot: int, sampling_params: Any) -> bool:
        """Give `slot` to a new request, and say whether that has a grammar."""
        self.leave(slot)
        try:
            if (grammar := _grammar_of(sampling_params)) is not None:
                compiled = compile_for_request(self._engine, grammar)
                self.join(slot, compiled, sampling_params.stop_token_ids or ())
        except GrammarError as error:
            # Only the vocabulary could tell, and an exception here would end the server.
            _LOGGER.error("a request is stopped before its first token: %s", error)
            self.join(slot, self._engine.compile(""))
        return slot in self

    def constrain(
        self,
        logits: torch.Tensor,
        rows: Sequence[int],
        slots: Sequence[int],
        lengths: Sequence[int],
        last_tokens: Sequence[int],
        recall: Recall,
    ) -> torch.Tensor:
        """Mask `rows` of `logits`, which are in rising order. The rest is as for `step`."""
        bitmask = staging([len(rows), self._words], torch.int32, logits.device)
        self.step(slots, lengths, last_tokens, recall, bitmask.numpy())
        bitmask = upload(bitmask, logits.device)
        if len(rows) == len(logits):
            return masked(logits, bitmask).to(logits.dtype)
        index = upload_integers(rows, logits.device)
        logits[index] = masked(logits[index], bitmask).to(logits.dtype)
        return logits
