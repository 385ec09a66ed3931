"""Finds the fastest way to run a model that gives the logits of transformers' plain path.

A config rules some ways out but doesn't tell everything, so each is tried on a few tokens at load.
"""

import logging
from collections.abc import Callable
from typing import Any, Final

import torch
from transformers.cache_utils import (
    DynamicCache,
    DynamicLayer,
    DynamicSlidingWindowLayer,
    LinearAttentionLayer,
)

from agentgrammar.errors import UserError
from agentgrammar.models.local import attention
from agentgrammar.models.local.context import Context, Feed
from agentgrammar.models.local.network import HybridNetwork, Network, PackedNetwork, SerialNetwork

_PROBE: Final = (11, 7, 23, 5, 17, 3)
_HALF: Final = len(_PROBE) // 2
_ROUNDING_MARGIN: Final = 16
_WITH_KEYS: Final = (DynamicLayer, DynamicSlidingWindowLayer)

_log: Final = logging.getLogger("agentgrammar")


class Reference:
    """The logits of one plain pass, and the error that rounding alone could explain."""

    @torch.inference_mode()
    def __init__(self, model: Any) -> None:
        plain = SerialNetwork(model.eval(), jumps=False)
        try:
            self._logits = plain.forward([Feed(Context(list(_PROBE)), len(_PROBE))])[0].float()
            # Decoding a token at a time is always right, so its error is what rounding does.
            rounding = self.error(in_halves(plain))
        except Exception as failure:
            raise UserError(
                f"this {type(model).__name__} can't decode: {type(failure).__name__}: {failure}"
            ) from failure
        self.tolerance = _ROUNDING_MARGIN * max(rounding, torch.finfo(model.dtype).eps)

    @torch.inference_mode()
    def matches(self, probe: Callable[[Network], torch.Tensor], network: Network) -> bool:
        try:
            if (error := self.error(probe(network))) <= self.tolerance:
                return True
            reason = f"its logits are off by {error:.2g}"
        except Exception as failure:  # a model that can't be run so may fail in any way
            reason = f"{type(failure).__name__}: {failure}"
        _log.info("%s fails the probe %s: %s", type(network).__name__, probe.__name__, reason)
        return False

    def error(self, logits: torch.Tensor) -> float:
        return float((logits - self._logits).norm() / self._logits.norm())


def network_for(model: Any) -> Network:
    reference = Reference(model)
    if network := _pooled_network(model):
        usual = model.config._attn_implementation
        eager = usual in ("eager", attention.EAGER)
        model.config._attn_implementation = attention.EAGER if eager else attention.SDPA
        if reference.matches(_beside_another, network):
            network.takes_drafts = reference.matches(_after_a_wrong_draft, network)
            return network
        model.config._attn_implementation = usual
    jumping = SerialNetwork(model, jumps=True)
    return jumping if reference.matches(in_halves, jumping) else SerialNetwork(model, jumps=False)


def in_halves(network: Network) -> torch.Tensor:
    context = Context(list(_PROBE))
    network.forward([Feed(context, _HALF)])
    return network.forward([Feed(context, _HALF)])[0]


def _beside_another(network: Network) -> torch.Tensor:
    other, context = Context(list(_PROBE[::-1])), Context(list(_PROBE))
    for sizes in ((1, 2), (1, 3), (1, 1)):
        for feeds in network.passes([Feed(other, sizes[0]), Feed(context, sizes[1])]):
            logits = network.forward(feeds)[-1]
    network.forget(other)
    network.forget(context)
    return logits


def _after_a_wrong_draft(network: Network) -> torch.Tensor:
    context = Context(list(_PROBE))
    try:
        network.forward([Feed(context, 2, (_PROBE[2], 9))])
        network.rewind(context, 3)
        network.forward([Feed(context, 1, (9, 9))])
        network.rewind(context, 4)
        return network.forward([Feed(context, 1, (_PROBE[5], 9))])[1]
    finally:
        network.forget(context)


def _pooled_network(model: Any) -> Network | None:
    """`None` if the config rules the pool out."""
    config = model.config.get_text_config(decoder=True)
    rope = getattr(config, "rope_parameters", None) or {}
    ropes = [rope, *(each for each in rope.values() if isinstance(each, dict))]
    # These rescale every position by the furthest in the pass, whichever turn that belongs to.
    if any(each.get("rope_type") in ("dynamic", "longrope") for each in ropes):
        return None
    if getattr(config, "attention_chunk_size", None):  # cached like a window, masked otherwise
        return None
    try:
        layers: list[Any] = DynamicCache(config=model.config).layers
    except KeyError:  # a kind of layer that only the model's own code knows
        return None
    recurrent: list[Any] = [layer for layer in layers if isinstance(layer, LinearAttentionLayer)]
    keyed = [layer for layer in layers if isinstance(layer, DynamicLayer)]
    if not keyed or any(type(one) not in _WITH_KEYS and one not in recurrent for one in keyed):
        return None
    windows = [getattr(layer, "sliding_window", None) for layer in keyed]
    return HybridNetwork(model, windows) if recurrent else PackedNetwork(model, windows)
