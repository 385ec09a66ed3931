"""A grammar backend for SGLang: `sglang serve --model-path MODEL --grammar-backend agentgrammar`.

SGLang calls `register` in each of its processes, through the package's entry point. That only adds
a choice. SGLang keeps one grammar object for each request, and follows the batch itself.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import groupby
from typing import Any, Final

import torch
from sglang.srt.constrained.base_grammar_backend import (
    BaseGrammarBackend,
    BaseGrammarObject,
    InvalidGrammarObject,
    register_grammar_backend,
)
from sglang.srt.runtime_context import get_serving
from sglang.srt.server_args import add_grammar_backend_choices

from agentgrammar.engine import CompiledGrammar, Engine, Vocabulary
from agentgrammar.errors import GrammarError
from agentgrammar.grammar import Grammar, ebnf, json_schema, regex, structural_tag
from agentgrammar.grammar.schema.layout import Whitespace
from agentgrammar.integrations.output import Output, fill_all
from agentgrammar.integrations.requests import compile_for_request
from agentgrammar.models.local.device import staging, upload
from agentgrammar.models.local.sampling import masked

__all__ = ["register"]

_NAME: Final = "agentgrammar"


def register() -> None:
    add_grammar_backend_choices([_NAME])
    register_grammar_backend(_NAME, _Backend)


class _Backend(BaseGrammarBackend):  # type: ignore[misc]
    def __init__(
        self, server_args: Any, tokenizer: Any, vocab_size: int, stops: Iterable[int] | None
    ) -> None:
        super().__init__()
        # Those at which SGLang itself stops. `stops` has only the model configuration's.
        extra = getattr(tokenizer, "additional_stop_token_ids", None) or ()
        named = {*(stops or ()), getattr(tokenizer, "eos_token_id", None), *extra}
        every = [token for token in named if token is not None]
        vocabulary = Vocabulary.from_tokenizer(
            tokenizer, size=vocab_size, stop_tokens=every or None
        )
        self._engine = Engine(vocabulary)
        serving = get_serving()
        bound = serving.constrained_json_max_whitespace_cnt
        self._whitespace: Whitespace = "flexible" if bound is None else bound
        if serving.constrained_json_disable_any_whitespace:
            self._whitespace = "spaced"

    def dispatch_json(self, key_string: str) -> Any:
        return self._start(partial(json_schema, whitespace=self._whitespace), key_string)

    def dispatch_regex(self, key_string: str) -> Any:
        return self._start(regex, key_string)

    def dispatch_ebnf(self, key_string: str) -> Any:
        return self._start(ebnf, key_string)

    def dispatch_structural_tag(self, key_string: str) -> Any:
        return self._start(structural_tag, key_string)

    def _start(self, build: Callable[[str], Grammar], text: str) -> Any:
        try:
            return _Request(self._engine, compile_for_request(self._engine, build(text)))
        except GrammarError as error:
            return InvalidGrammarObject(str(error))


class _Request(BaseGrammarObject):  # type: ignore[misc]
    def __init__(self, engine: Engine, compiled: CompiledGrammar) -> None:
        super().__init__()
        self._engine = engine
        self._compiled = compiled
        self._output = Output.of(compiled)

    def copy(self) -> "_Request":
        """At the start of an output, as SGLang's cache expects."""
        return _Request(self._engine, self._compiled)

    def accept_token(self, token: int) -> None:
        """A `ValueError` changes nothing here, and makes SGLang abort the request with its text."""
        if self.is_terminated():
            return
        output = self._output
        output.append(token)
        if fault := output.fault:
            output.truncate(output.length - 1)
            raise ValueError(str(fault))
        self.current_token = token

    def rollback(self, k: int) -> None:
        if not 0 <= k <= self._output.length:
            raise ValueError(f"can't roll back {k} of {self._output.length} tokens")
        self._output.truncate(self._output.length - k)

    def is_terminated(self) -> bool:
        return self._output.has_ended and not self._output.fault

    def allocate_vocab_mask(self, vocab_size: int, batch_size: int, device: Any) -> torch.Tensor:
        shape = [batch_size, -(-vocab_size // 32)]
        return staging(shape, torch.int32, torch.device(device)).fill_(-1)

    def fill_vocab_mask(self, vocab_mask: torch.Tensor, idx: int) -> None:
        fill_all(self._engine, [self._output], vocab_mask.numpy()[idx : idx + 1])

    @staticmethod
    def fill_vocab_mask_batched(entries: Sequence[Any], vocab_mask: torch.Tensor) -> None:
        """One native call for each run of adjacent rows."""
        bitmask = vocab_mask.numpy()
        for _, pairs in groupby(enumerate(entries), lambda pair: pair[1].row - pair[0]):
            run = [entry for _, entry in pairs]
            outputs = [entry.grammar._output for entry in run]
            fill_all(run[0].grammar._engine, outputs, bitmask[run[0].row :])

    @staticmethod
    def reset_vocab_mask(vocab_mask: torch.Tensor) -> None:
        vocab_mask.fill_(-1)

    @staticmethod
    def move_vocab_mask(vocab_mask: torch.Tensor, device: Any) -> torch.Tensor:
        return upload(vocab_mask, torch.device(device))

    @staticmethod
    def apply_vocab_mask(logits: torch.Tensor, vocab_mask: torch.Tensor) -> None:
        logits.copy_(masked(logits, vocab_mask))
