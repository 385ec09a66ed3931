"""A local model with known probabilities."""

from contextlib import contextmanager
from functools import cache

import torch

from agentgrammar.models.local.network import PackedNetwork
from tests.models.networks import byte_model, byte_network, byte_tokenizer


class Believer(PackedNetwork):
    """Stands in for a network. It would write each of `turns` with the probability given.

    `turns` may be a function of the prompt. After any other text it has no idea.
    """

    def __init__(self, turns):
        super().__init__(byte_network(), [])
        turns_after = turns if callable(turns) else lambda _: turns

        @cache
        def encoded(prompt):
            beliefs = turns_after(byte_tokenizer().decode(prompt)).items()
            return [(byte_tokenizer().encode(f"{turn}</s>"), chance) for turn, chance in beliefs]

        self._turns = encoded

    def forward(self, feeds):
        rows = []
        for context, size, draft in feeds:
            known = context.tokens[: context.read + size]
            rows += (self._after([*known, *draft[:n]]) for n in range(len(draft) + 1))
            context.read += size + len(draft)
        return torch.stack(rows).log()

    def _after(self, tokens):
        start = byte_tokenizer().encode("<s>assistant:")
        places = reversed(range(len(tokens)))
        at = next((at for at in places if tokens[at : at + len(start)] == start), 0)
        written = tokens[at + len(start) :]
        weights = torch.full((self._model.config.vocab_size,), 1e-12)
        for turn, chance in self._turns(tuple(tokens[:at])):
            if turn[: len(written)] == written and len(turn) > len(written):
                weights[turn[len(written)]] += chance
        return weights


@contextmanager
def believing(turns, dialect="hermes", *, drafts=True):
    with byte_model(dialect=dialect, kv_cache_bytes=0) as model:
        network = model._scheduler._batcher._network = Believer(turns)
        network.takes_drafts = drafts
        yield model
