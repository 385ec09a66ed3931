"""One request's output, followed through a grammar while a host decodes it.

A host doesn't always keep to the mask. It pads finished rows, keeps hopeless beams and tries draft
tokens, and an exception in its loop may end every request in the batch. So nothing here raises. An
output that has ended, by a stop token or by a fault, allows only stop tokens until it is rolled
back.

A request may have stop tokens of its own, beside the vocabulary's, and they may be ordinary text.
The host ends the output at one, so each is allowed only where that leaves the output complete.
"""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from agentgrammar.engine import CompiledGrammar, Engine, Matcher
from agentgrammar.errors import GrammarError

Bitmask = NDArray[np.int32]


class Output:
    __slots__ = ("_accepted", "_matcher", "_own_stops", "_stops", "fault", "has_ended", "length")

    def __init__(
        self, matcher: Matcher, stop_tokens: tuple[int, ...], own_stops: frozenset[int]
    ) -> None:
        self.length = 0
        """The tokens so far, with those that came after the end."""
        self.has_ended = False
        self.fault: Exception | None = None
        """A forbidden token or a limit, if that is what ended it."""
        self._matcher = matcher
        self._stops = stop_tokens
        self._own_stops = own_stops
        self._accepted = 0  # by the matcher, once the output has ended

    @classmethod
    def of(cls, compiled: CompiledGrammar, stop_tokens: Iterable[int] = ()) -> "Output":
        """Raises `LimitError` if the grammar is past a limit before its first token."""
        vocabulary = compiled.vocabulary
        own = frozenset(token for token in stop_tokens if 0 <= token < vocabulary.size)
        return cls(
            compiled.matcher(), vocabulary.stop_tokens, own.difference(vocabulary.stop_tokens)
        )

    def append(self, token: int) -> None:
        if not self.has_ended:
            matcher, is_own_stop = self._matcher, token in self._own_stops
            try:
                # The matcher knows only the vocabulary's stop tokens.
                if not matcher.accept(
                    self._stops[0] if is_own_stop and matcher.can_stop else token
                ):
                    self._end(ValueError(f"the grammar forbids token {token} at {self.length}"))
                elif is_own_stop or (token in self._stops and matcher.is_finished):
                    self.has_ended, self._accepted = True, self.length + 1
            except GrammarError as error:
                self._end(error)
        self.length += 1

    def truncate(self, length: int) -> None:
        """Keep only the first `length` tokens."""
        if length >= self.length:
            return
        accepted = self._accepted if self.has_ended else self.length
        if length < accepted or (length == accepted and self.fault):
            self._matcher.rollback(accepted - length)
            self.has_ended, self.fault = False, None
        self.length = length

    def fork(self) -> "Output":
        fork = Output(self._matcher.fork(), self._stops, self._own_stops)
        fork.length, fork._accepted = self.length, self._accepted
        fork.has_ended, fork.fault = self.has_ended, self.fault
        return fork

    def fill(self, bitmask: Bitmask, row: int) -> None:
        words = bitmask[row].view(np.uint32)
        if not self.has_ended:
            try:
                self._matcher.fill_bitmask(bitmask, row)
                if self._own_stops:
                    self._place_own_stops(words)
            except GrammarError as error:
                self._end(error)
        if self.has_ended:
            words[:] = 0
            for token in self._stops:
                words[token // 32] |= 1 << token % 32

    def _place_own_stops(self, words: NDArray[np.uint32]) -> None:
        matcher = self._matcher
        is_complete = matcher.can_stop
        for token in self._own_stops:
            word, bit = token // 32, 1 << token % 32
            if is_complete:
                words[word] |= bit
            elif words[word] & bit and not self._would_complete(token):
                words[word] ^= bit
        if not words.any():
            raise GrammarError("the grammar goes on only with one of the request's stop tokens")

    def _would_complete(self, token: int) -> bool:
        if not self._matcher.accept(token):
            return False
        try:
            return self._matcher.can_stop
        finally:
            self._matcher.rollback()

    def _end(self, fault: Exception) -> None:
        self.has_ended, self.fault, self._accepted = True, fault, self.length


def fill_all(engine: Engine, outputs: Sequence[Output], bitmask: Bitmask) -> None:
    """Write each output's mask to the row of the same number, nearly always in one native call."""
    try:
        engine.fill_bitmasks([output._matcher for output in outputs], bitmask)
        special = [
            row for row, output in enumerate(outputs) if output.has_ended or output._own_stops
        ]
    except GrammarError:
        special = list(range(len(outputs)))  # to find whose it is
    for row in special:
        outputs[row].fill(bitmask, row)
