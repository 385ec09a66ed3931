"""One request's output, followed through a grammar while a host decodes it.

A host doesn't always keep to the mask. It pads finished rows, keeps hopeless beams and tries draft
tokens, and an exception in its loop may end every request in the batch. So nothing here raises. An
output that has ended, by a stop token or by a fault, allows only stop tokens until it is rolled
back.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from agentgrammar.engine import CompiledGrammar, Engine, Matcher
from agentgrammar.errors import GrammarError

Bitmask = NDArray[np.int32]


class Output:
    __slots__ = ("_accepted", "_matcher", "_stops", "fault", "has_ended", "length")

    def __init__(self, matcher: Matcher, stop_tokens: tuple[int, ...]) -> None:
        self.length = 0
        """The tokens so far, with those that came after the end."""
        self.has_ended = False
        self.fault: Exception | None = None
        """A forbidden token or a limit, if that is what ended it."""
        self._matcher = matcher
        self._stops = stop_tokens
        self._accepted = 0  # by the matcher, once the output has ended

    @classmethod
    def of(cls, compiled: CompiledGrammar) -> "Output":
        """Raises `LimitError` if the grammar is past a limit before its first token."""
        return cls(compiled.matcher(), compiled.vocabulary.stop_tokens)

    def append(self, token: int) -> None:
        if not self.has_ended:
            try:
                if not self._matcher.accept(token):
                    self._end(ValueError(f"the grammar forbids token {token} at {self.length}"))
                elif token in self._stops and self._matcher.is_finished:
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
        fork = Output(self._matcher.fork(), self._stops)
        fork.length, fork._accepted = self.length, self._accepted
        fork.has_ended, fork.fault = self.has_ended, self.fault
        return fork

    def fill(self, bitmask: Bitmask, row: int) -> None:
        if not self.has_ended:
            try:
                return self._matcher.fill_bitmask(bitmask, row)
            except GrammarError as error:
                self._end(error)
        words = bitmask[row].view(np.uint32)
        words[:] = 0
        for token in self._stops:
            words[token // 32] |= 1 << token % 32
        return None

    def _end(self, fault: Exception) -> None:
        self.has_ended, self.fault, self._accepted = True, fault, self.length


def fill_all(engine: Engine, outputs: Sequence[Output], bitmask: Bitmask) -> None:
    """Write each output's mask to the row of the same number, nearly always in one native call."""
    try:
        engine.fill_bitmasks([output._matcher for output in outputs], bitmask)
        special = [row for row, output in enumerate(outputs) if output.has_ended]
    except GrammarError:
        special = list(range(len(outputs)))  # to find whose it is
    for row in special:
        outputs[row].fill(bitmask, row)
