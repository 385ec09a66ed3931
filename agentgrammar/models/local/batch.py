"""Takes the running turns through one step: a forward pass, the masks, and a token for each.

A pass holds every turn's latest tokens and a bounded share of new prompts, so a long prompt holds
up the others for only a moment at a time. On a GPU the pass is only queued: the masks are computed
while it runs, and reading the tokens back is the step's one wait.
"""

import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Final

import torch

from agentgrammar.engine import Engine
from agentgrammar.models.chunks import TokenChunk
from agentgrammar.models.local.decoding import Decoding, Pick
from agentgrammar.models.local.device import is_out_of_memory, staging, upload
from agentgrammar.models.local.network import Context, Network, PackedNetwork
from agentgrammar.models.local.prefix_cache import PrefixCache
from agentgrammar.models.local.sampling import masked
from agentgrammar.models.local.timings import Timings
from agentgrammar.models.local.weighing import weighed_pick

PROMPT_TOKENS_A_PASS: Final = 512
_WORTH_A_WAIT: Final = 16  # shared tokens, for which a turn lets another read them first

Outcomes = dict[Decoding, list[TokenChunk] | Exception]
"""Each turn's new tokens, or its error. A turn that is still reading its prompt is left out."""
_Plan = dict[Decoding, int]
"""How many tokens each turn reads in a pass."""


class Batcher:
    """Its methods block, and belong on the model's thread."""

    def __init__(self, network: Network, engine: Engine, kv_cache_bytes: int) -> None:
        self._network = network
        self._engine = engine
        self._prefixes = PrefixCache(kv_cache_bytes if isinstance(network, PackedNetwork) else 0)
        self._words = -(-engine.vocabulary.size // 32)
        self.timings = Timings()

    def begin(self, start: Callable[[], Decoding]) -> tuple[Decoding, list[TokenChunk]]:
        """A new turn, and the tokens that its grammar forces first."""
        with self._engine_time():
            turn = start()
            forced = turn.advance(None)
        self.timings.forced_tokens += len(forced)
        return turn, forced

    @torch.inference_mode()
    def step(self, turns: Sequence[Decoding]) -> Outcomes:
        """Advances `turns`, the oldest first. One whose outcome is an error can't go on."""
        timings = self.timings
        started = time.perf_counter() - timings.engine_seconds
        if isinstance(self._network, PackedNetwork):
            plans = [self._plan(turns)]
        else:
            plans = [{turn: turn.context.unread} for turn in turns]
        outcomes: Outcomes = {}
        for plan in plans:
            self._run(plan, outcomes)
        timings.model_seconds += time.perf_counter() - timings.engine_seconds - started
        return outcomes

    @torch.inference_mode()
    def release(self, turn: Decoding) -> None:
        """Frees a turn's cache. Later turns may still reuse what it read."""
        self._remember(turn.context)
        turn.context.cache = None

    def _plan(self, turns: Sequence[Decoding]) -> _Plan:
        plan: _Plan = {}
        room = PROMPT_TOKENS_A_PASS
        reading: list[Context] = []
        for turn in turns:
            context = turn.context
            if context.read >= turn.prompt_length:
                plan[turn] = min(context.unread, PROMPT_TOKENS_A_PASS)
            elif room:
                known = context.read or self._prefixes.known(context.tokens[:-1])
                if context.read or not self._should_wait(context, known, reading):
                    plan[turn] = min(len(context.tokens) - known, room)
                    room -= plan[turn]
                    reading.append(context)
        return plan

    def _should_wait(self, context: Context, known: int, reading: Sequence[Context]) -> bool:
        """Whether another turn is about to read what comes after the `known` tokens."""
        end = known + _WORTH_A_WAIT
        return bool(self._prefixes.limit_bytes) and any(
            other.tokens[:end] == context.tokens[:end] for other in reading
        )

    def _run(self, plan: _Plan, outcomes: Outcomes) -> None:
        """If a pass fails, its turns go one by one, so that only the culprit is lost."""
        starting = [turn for turn in plan if turn.context.read < turn.prompt_length]
        try:
            logits = self._forward(plan)
        except Exception as error:
            traceback.clear_frames(error.__traceback__)  # they hold the pass's tensors
            freed = is_out_of_memory(error) and self._free_prefixes()
            if len(plan) == 1 and not freed:
                outcomes.update(dict.fromkeys(plan, error))
                return
        else:
            self._choose(list(plan), logits, outcomes)
            for turn in starting:
                if isinstance(outcomes.get(turn), list):
                    self._remember(turn.context)
            return
        for turn, count in plan.items():
            self._run({turn: count}, outcomes)

    def _forward(self, plan: _Plan) -> torch.Tensor:
        contexts = [turn.context for turn in plan]
        for context in contexts:
            if context.cache is None and isinstance(self._network, PackedNetwork):
                cache = self._network.new_cache(context)
                # The last token is always read, for its logits.
                context.read = self._prefixes.restore(context.tokens[:-1], cache)
                context.cache = cache
                self.timings.reused_tokens += context.read
        counts = [min(count, turn.context.unread) for turn, count in plan.items()]
        logits = self._network.forward(contexts, counts)
        self.timings.forward_passes += 1
        self.timings.read_tokens += sum(counts)
        return logits

    def _choose(self, turns: Sequence[Decoding], logits: torch.Tensor, outcomes: Outcomes) -> None:
        """Gives a token to each of `turns` that has read all that it has."""
        rows = {turn: row for row, turn in enumerate(turns) if not turn.context.unread}
        bitmask = staging([3 * len(rows), self._words], torch.int32, logits.device)
        masks: dict[Decoding, slice] = {}
        with self._engine_time():
            memory = bitmask.numpy()
            for number, turn in enumerate(rows):
                with _blaming(turn, outcomes):
                    first = 3 * number
                    masks[turn] = slice(first, first + turn.fill_masks(memory, first))
        bitmask = upload(bitmask, logits.device)
        picked = {}
        for turn, own in masks.items():
            with _blaming(turn, outcomes):
                row = logits[rows[turn], None]
                scores = masked(row, bitmask[own])
                picked[turn] = weighed_pick(turn.sampler, row, scores, turn.context.tokens)
        picks = torch.stack(list(picked.values())).tolist() if picked else []
        with self._engine_time():
            for turn, (token, meant, log_probability) in zip(picked, picks, strict=True):
                with _blaming(turn, outcomes):
                    chunks = turn.advance(Pick(int(token), int(meant), log_probability))
                    outcomes[turn] = chunks
                    self.timings.forced_tokens += len(chunks[1:])

    @contextmanager
    def _engine_time(self) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.timings.engine_seconds += time.perf_counter() - started

    def _remember(self, context: Context) -> None:
        if self._prefixes.limit_bytes and context.read:
            with suppress(MemoryError, RuntimeError):  # no run should fail for want of a copy
                self._prefixes.store(context.tokens[: context.read], context.cache)

    def _free_prefixes(self) -> bool:
        held = self._prefixes.held_bytes
        self._prefixes.clear()
        return held > 0


@contextmanager
def _blaming(turn: Decoding, outcomes: Outcomes) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        outcomes[turn] = error
