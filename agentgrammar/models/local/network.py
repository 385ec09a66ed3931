"""A causal language model's forward pass, over the new tokens of one turn or of many.

A model is packed (see `attention`) if all that it remembers is keys and values. Any other, such as
a recurrent or hybrid one, reads one turn a pass with the cache that it makes for itself. A config
doesn't tell everything, so `network_for` also checks the faster way against the plain one.
"""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, Final

import torch
from transformers.cache_utils import DynamicCache, DynamicLayer, DynamicSlidingWindowLayer

from agentgrammar.errors import UserError
from agentgrammar.models.local import attention
from agentgrammar.models.local.device import input_device, upload_integers
from agentgrammar.models.local.kv_cache import KVCache

_PROBE: Final = (11, 7, 23, 5, 17, 3)
_ROUNDING_MARGIN: Final = 16


@dataclass(slots=True, eq=False)
class Context:
    """A turn's tokens, prompt included. The first `read` of them are in `cache`."""

    tokens: list[int]
    read: int = 0
    cache: Any = None

    @property
    def unread(self) -> int:
        return len(self.tokens) - self.read


class SerialNetwork:
    """Unless it `jumps`, it reads all but the prompt a token at a time.

    Some recurrent models, such as Mamba, forget their state if they are given several.
    """

    def __init__(self, model: Any, *, jumps: bool) -> None:
        self._model = model
        self._device = input_device(model)
        accepted = inspect.signature(model.forward).parameters
        names = (name for name in ("cache", "cache_params") if name in accepted)
        self._cache_name = next(names, "past_key_values")
        # Without it, a long prompt's logits take more memory than a small model does.
        self._options = {"logits_to_keep": 1} if "logits_to_keep" in accepted else {}
        self._jumps = jumps

    def forward(self, contexts: Sequence[Context], counts: Sequence[int]) -> torch.Tensor:
        """Reads `counts` more tokens of `contexts`. Gives a row of logits for each."""
        [context], [count] = contexts, counts
        size = count if self._jumps or not context.read else 1
        for _ in range(count // size):
            tokens = context.tokens[context.read : context.read + size]
            input_ids = upload_integers(tokens, self._device)[None]
            options = {**self._options, self._cache_name: context.cache}
            output = self._model(input_ids=input_ids, use_cache=True, **options)
            context.cache = output[self._cache_name]
            context.read += size
        logits: torch.Tensor = output.logits[:, -1]
        return logits


class PackedNetwork:
    def __init__(self, model: Any, windows: Sequence[int | None]) -> None:
        self._model = model
        self._device = input_device(model)
        self._windows = windows
        # Split over devices, a model ends on one that only an index on the host is sure to fit.
        self._is_split = len(set(getattr(model, "hf_device_map", {}).values())) > 1

    def new_cache(self, context: Context) -> KVCache:
        return KVCache(len(self._windows), len(context.tokens))

    def forward(self, contexts: Sequence[Context], counts: Sequence[int]) -> torch.Tensor:
        """As `SerialNetwork.forward`. If it fails, the contexts are as they were."""
        tokens: list[int] = []
        positions: list[int] = []
        for context, count in zip(contexts, counts, strict=True):
            tokens += context.tokens[context.read : context.read + count]
            positions += range(context.read, context.read + count)
        lasts = [end - 1 for end in accumulate(counts)]
        inputs = upload_integers([*tokens, *positions, *lasts], self._device)
        input_ids, position_ids, kept = inputs.split_with_sizes([len(tokens)] * 2 + [len(lasts)])
        try:
            with attention.packed([each.cache for each in contexts], counts, self._windows):
                output = self._model(
                    input_ids=input_ids[None],
                    position_ids=position_ids[None],
                    # With none, transformers waits for the device to learn where turns begin.
                    attention_mask=torch.ones_like(input_ids[None], dtype=torch.bool),
                    logits_to_keep=torch.tensor(lasts) if self._is_split else kept,
                    use_cache=False,
                )
        except Exception:
            for context in contexts:
                context.cache.truncate(context.read)
            raise
        for context, count in zip(contexts, counts, strict=True):
            context.read += count
        logits: torch.Tensor = output.logits[0]
        return logits


Network = SerialNetwork | PackedNetwork


@torch.inference_mode()
def network_for(model: Any) -> Network:
    """The fastest way to run `model` that gives the logits of a plain pass."""
    model.eval()
    plain, jumping = SerialNetwork(model, jumps=False), SerialNetwork(model, jumps=True)
    half = len(_PROBE) // 2

    def in_halves(serial: SerialNetwork) -> torch.Tensor:
        context = Context(list(_PROBE))
        serial.forward([context], [half])
        return serial.forward([context], [half])[0]

    def error(logits: torch.Tensor) -> float:
        return float((logits - expected).norm() / expected.norm())

    try:
        expected = plain.forward([Context(list(_PROBE))], [len(_PROBE)])[0].float()
        # Decoding a token at a time is always right, so its error is what rounding alone does.
        tolerance = _ROUNDING_MARGIN * max(error(in_halves(plain)), torch.finfo(model.dtype).eps)
    except Exception as failure:
        raise UserError(
            f"this {type(model).__name__} can't decode: {type(failure).__name__}: {failure}"
        ) from failure

    def is_right(probe: Callable[[], torch.Tensor]) -> bool:
        try:
            return error(probe()) <= tolerance
        except Exception:  # a model that can't be run so may fail in any way
            return False

    def beside_another() -> torch.Tensor:
        contexts = [Context(list(_PROBE[::-1])), Context(list(_PROBE))]
        for context in contexts:
            context.cache = packed.new_cache(context)
        packed.forward(contexts, [half - 1, half])
        return packed.forward(contexts, [1, half])[1]

    if windows := _attention_windows(model):
        packed, usual = PackedNetwork(model, windows), model.config._attn_implementation
        eager = usual in ("eager", attention.EAGER)
        model.config._attn_implementation = attention.EAGER if eager else attention.SDPA
        if is_right(beside_another):
            return packed
        model.config._attn_implementation = usual
    return jumping if is_right(lambda: in_halves(jumping)) else plain


def _attention_windows(model: Any) -> list[int | None]:
    """How far back each layer looks, or nothing if the config rules packing out."""
    config = model.config.get_text_config(decoder=True)
    rope = getattr(config, "rope_parameters", None) or {}
    ropes = [rope, *(each for each in rope.values() if isinstance(each, dict))]
    # These rescale every position by the furthest in the pass, whichever turn that belongs to.
    if any(each.get("rope_type") in ("dynamic", "longrope") for each in ropes):
        return []
    if getattr(config, "attention_chunk_size", None):  # cached like a window, masked otherwise
        return []
    try:
        layers = DynamicCache(config=model.config).layers
    except KeyError:  # a kind of layer that only the model's own code knows
        return []
    if any(type(layer) not in (DynamicLayer, DynamicSlidingWindowLayer) for layer in layers):
        return []
    return [getattr(layer, "sliding_window", None) for layer in layers]
