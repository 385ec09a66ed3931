"""A causal language model's forward pass, over the new tokens of one turn or of many.

A model whose attention can use the pool is packed (see `attention`), or stacked if it is a hybrid.
Any other reads one turn a pass, with the cache that it makes for itself. `probes.py` chooses.
"""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate
from typing import Any, Final

import numpy as np
import torch

from agentgrammar.models.local import attention, recurrent
from agentgrammar.models.local.context import Context, Feed
from agentgrammar.models.local.device import input_device, upload_integers
from agentgrammar.models.local.grouping import Row
from agentgrammar.models.local.pool import NO_SLOTS, Pool


class Network(ABC):
    takes_drafts = False
    shares_prefixes = False
    has_states = False
    """Whether a prefix can be reused only where its `Context.state` was saved."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self.device: Final = input_device(model)
        self.pool: Final = Pool()
        accepted = inspect.signature(model.forward).parameters
        names = (name for name in ("cache", "cache_params") if name in accepted)
        self._cache_name = next(names, "past_key_values")
        # Without it, a long prompt's logits take more memory than a small model does.
        self._keeps_logits = "logits_to_keep" in accepted

    @abstractmethod
    def passes(self, feeds: Sequence[Feed]) -> list[list[Feed]]:
        """`feeds`, in groups that `forward` can take."""

    @abstractmethod
    def forward(self, feeds: Sequence[Feed]) -> torch.Tensor:
        """For each feed, a row of logits before its draft and a row after each drafted token."""

    def rewind(self, context: Context, length: int) -> None:
        """Follows a feed with a draft. Forgets all but `length` tokens."""
        self.pool.drop(context.slots[length:])
        context.read, context.slots = length, context.slots[:length]

    def forget(self, context: Context) -> None:
        self.pool.drop(context.slots)
        context.read, context.slots, context.state = 0, NO_SLOTS, None


class SerialNetwork(Network):
    """Unless it `jumps`, it reads all but the prompt a token at a time.

    Some recurrent models, such as Mamba, forget their state if they are given several.
    """

    def __init__(self, model: Any, *, jumps: bool) -> None:
        super().__init__(model)
        self._jumps = jumps

    def passes(self, feeds: Sequence[Feed]) -> list[list[Feed]]:
        return [[feed] for feed in feeds]

    def forward(self, feeds: Sequence[Feed]) -> torch.Tensor:
        [(context, count, _)] = feeds
        size = count if self._jumps or not context.read else 1
        options: dict[str, Any] = {"logits_to_keep": 1} if self._keeps_logits else {}
        for _ in range(count // size):
            input_ids = upload_integers([Feed(context, size).tokens], self.device)
            options[self._cache_name] = context.state
            output = self._model(input_ids=input_ids, use_cache=True, **options)
            context.state = output[self._cache_name]
            context.read += size
        logits: torch.Tensor = output.logits[:, -1]
        return logits


class PackedNetwork(Network):
    """`windows` says how far back each layer looks, for those that have keys of their own."""

    takes_drafts = shares_prefixes = True

    def __init__(self, model: Any, windows: Sequence[int | None]) -> None:
        super().__init__(model)
        self._windows = windows
        self._is_split = len(set(getattr(model, "hf_device_map", {}).values())) > 1

    def passes(self, feeds: Sequence[Feed]) -> list[list[Feed]]:
        return [list(feeds)] if feeds else []

    def forward(self, feeds: Sequence[Feed]) -> torch.Tensor:
        ends = accumulate(feed.length for feed in feeds)
        kept = [
            at
            for feed, end in zip(feeds, ends, strict=True)
            for at in range(end - len(feed.draft) - 1, end)
        ]
        with self._reading(feeds) as inputs:
            input_ids, position_ids = inputs[:, None]
            logits: torch.Tensor = self._model(
                input_ids=input_ids,
                position_ids=position_ids,
                # With none, transformers waits for the device to learn where turns begin.
                attention_mask=torch.ones_like(input_ids, dtype=torch.bool),
                # A tensor would be moved to a split model's first device, and is for its last.
                logits_to_keep=kept if self._is_split else upload_integers(kept, self.device),
                use_cache=False,
            ).logits
        return logits[0]

    @contextmanager
    def _reading(self, feeds: Sequence[Feed]) -> Iterator[torch.Tensor]:
        """Gives the tokens and their positions. A pass that fails changes no context."""
        tokens: list[int] = []
        positions: list[int] = []
        rows, taken = [], self.pool.take(sum(feed.length for feed in feeds))
        for feed in feeds:
            context, first = feed.context, len(tokens)
            tokens += feed.tokens
            positions += range(context.read, context.read + feed.length)
            slots = np.concatenate([context.slots, taken[first : len(tokens)]])
            rows.append(Row(slots, first, feed.length))
        try:
            with attention.packed(self.pool, rows, self._windows):
                yield upload_integers([tokens, positions], self.device)
        except BaseException:
            self.pool.drop(taken)
            raise
        for feed, row in zip(feeds, rows, strict=True):
            feed.context.read, feed.context.slots = len(row.slots), row.slots


class HybridNetwork(PackedNetwork):
    """Laid end to end, turns would mix their recurrent states, so they are stacked as a batch."""

    has_states = True

    def passes(self, feeds: Sequence[Feed]) -> list[list[Feed]]:
        """A batch is rolled back as a whole, so a feed with a draft goes alone."""
        alike: dict[object, list[Feed]] = {}
        for feed in feeds:
            shape = feed.context if feed.draft else (feed.size, feed.context.state is None)
            alike.setdefault(shape, []).append(feed)
        return list(alike.values())

    def forward(self, feeds: Sequence[Feed]) -> torch.Tensor:
        drafted = len(feeds[0].draft)
        states = [feed.context.state for feed in feeds]
        cache = recurrent.stacked(self._model.config, states, drafted)
        with self._reading(feeds) as inputs:
            input_ids, position_ids = inputs.view(2, len(feeds), -1)
            logits: torch.Tensor = self._model(
                input_ids=input_ids,
                position_ids=position_ids,
                logits_to_keep=drafted + 1,
                use_cache=True,
                **{self._cache_name: cache},
            ).logits
            states = recurrent.unstacked(cache, len(feeds))
        for feed, state in zip(feeds, states, strict=True):
            feed.context.state = state
        return logits.flatten(0, 1)

    def rewind(self, context: Context, length: int) -> None:
        recurrent.roll_back(context.state, context.read - length)
        super().rewind(context, length)
