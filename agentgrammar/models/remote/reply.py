"""One reply of a server, from its frames to steps: its count of tokens, and how it ends."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from agentgrammar.errors import ModelError
from agentgrammar.models.base import Step
from agentgrammar.models.remote.loading import AddedTokens
from agentgrammar.models.remote.reading import TurnReader
from agentgrammar.models.remote.wire import Delta
from agentgrammar.models.steps import ForbiddenText


class Reply:
    """Its methods raise `ModelError` if the reply doesn't keep to the grammar."""

    def __init__(self, reader: TurnReader, added: AddedTokens, count: Callable[[str], int]) -> None:
        self.tokens = 0
        self.end: str | None = None
        self._reader, self._added, self._count = reader, added, count
        self._uncounted: list[str] = []  # the text since the last frame that gave a count
        # Some servers spell out the stop token, and llama.cpp stops at special tokens of its own
        # choosing. So the latest special token waits until more text shows that it wasn't that.
        self._held = ""

    def read(self, delta: Delta) -> Iterator[Step]:
        self.end = self.end or delta.end
        text, specials = self._held + delta.text, self._added.specials
        self._held = (
            max(filter(text.endswith, specials), key=len) if text.endswith(specials) else ""
        )
        tokens = max((delta.tokens or 0) - self.tokens, 0)
        self.tokens += tokens
        if delta.tokens is None:
            self._uncounted.append(delta.text)
        else:
            self._uncounted.clear()
        for step in self._text(text.removesuffix(self._held), tokens):
            yield replace(step, input_tokens=delta.prompt_tokens)

    def close(self) -> Iterator[Step]:
        """The last steps, wherever the reply ended or was dropped."""
        if any(self._uncounted):
            yield Step((), self._count("".join(self._uncounted)))
        if self.end != "stop" or self._reader.cut:
            return
        reader = self._reader
        last = reader.finish()
        if not (last.finished or reader.cut or self._held in self._added.stops.values()):
            yield from self._text(self._held, 0)
            last = reader.finish()
        if not (last.finished or reader.cut):
            raise ModelError("it stopped in the middle of the turn")
        yield last

    def _text(self, text: str, tokens: int) -> Iterator[Step]:
        try:
            step = self._reader.text(text, tokens)
        except ForbiddenText as error:
            yield error.step
            raise
        yield step
