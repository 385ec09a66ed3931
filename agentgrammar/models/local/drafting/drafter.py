"""Turns guesses into a draft of tokens, as long as is worth its place in a pass."""

import logging
from codecs import getincrementaldecoder
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate
from typing import Final

from agentgrammar.engine import Vocabulary
from agentgrammar.engine.lowering.markers import Markers
from agentgrammar.messages import AssistantMessage
from agentgrammar.models.local.drafting.calls import CallGuesser
from agentgrammar.models.local.drafting.copying import copied
from agentgrammar.models.local.drafting.guesses import likeliest
from agentgrammar.models.sampling import Hints

MAX_DRAFT_TOKENS: Final = 40
_MOST_CHARACTERS: Final = 4 * MAX_DRAFT_TOKENS
_MOST_SOURCE: Final = 2**14
_MOST_WRITTEN: Final = 2**11
_TOKEN_COST: Final = 0.2  # of one more token in a pass, beside the pass itself
_MEMORY: Final = 0.85  # how much of its record a drafter keeps from one step to the next
_BENEFIT_OF_DOUBT: Final = 3

_log: Final = logging.getLogger("agentgrammar")


def least_chance(turns: int) -> float:
    """The chance at which a drafted token saves as much time as it takes, in a batch of `turns`."""
    return _TOKEN_COST * turns / (1 + _TOKEN_COST * turns)


class Drafter:
    """One turn's. With no `hints`, it has only the turn's own text to go by."""

    def __init__(self, vocabulary: Vocabulary, hints: Hints | None, written: Sequence[int]) -> None:
        self._vocabulary, self._hints = vocabulary, hints
        self._decoder = getincrementaldecoder("utf-8")("replace")
        self._written = ""
        self._chances: list[float] = []
        self._expected = self._accepted = 0.0
        for token in written:
            self.add(token)

    def add(self, token: int) -> None:
        """Follows the turn's output."""
        self._written = self._written[-_MOST_WRITTEN:] + self._decoder.decode(self._bytes(token))

    def propose(self, forced: Sequence[int], least: float) -> list[int]:
        """`forced`, and the tokens after them that have at least that chance."""
        self._expected *= _MEMORY
        self._accepted *= _MEMORY
        trust = (self._accepted + _BENEFIT_OF_DOUBT) / (self._expected + _BENEFIT_OF_DOUBT)
        least /= min(trust, 1)
        written = self._written + b"".join(map(self._bytes, forced)).decode(errors="replace")
        try:
            text, chances = self._guess(written, least)
        except Exception:  # no turn should fail for want of a guess
            _log.debug("drafting goes on without the conversation", exc_info=True)
            self._calls, text, chances = None, "", []
        tokens = self._tokenise(text)
        ends = accumulate(len(self._bytes(token).decode(errors="ignore")) for token in tokens)
        likely = [chance for end in ends if (chance := chances[max(end - 1, 0)]) >= least]
        self._chances = [1.0] * len(forced) + likely
        return [*forced, *tokens[: len(likely)]][:MAX_DRAFT_TOKENS]

    def learn(self, drafted: int, accepted: int) -> None:
        """How the start of the last proposal fared. Drafts get shorter while they disappoint."""
        self._expected += sum(self._chances[:drafted])
        self._accepted += accepted

    def _guess(self, written: str, least: float) -> tuple[str, list[float]]:
        text, chances, chance = "", list[float](), 1.0
        while chance >= least and len(text) < _MOST_CHARACTERS:
            guesses = self._calls.guesses(written + text) if self._calls else []
            more, own = likeliest(guesses or copied(written + text, self._source))
            if not more:
                break
            text += more
            chances += [chance * each for each in own]
            chance = chances[-1]
        return (text[:_MOST_CHARACTERS], chances) if chances and chances[0] >= least else ("", [])

    def _tokenise(self, text: str) -> list[int]:
        tokens: list[int] = []
        for part in self._markers.split(text) if text else ():
            if isinstance(part, int):
                tokens.append(part)
            elif encoded := self._vocabulary.encode(part.encode(errors="surrogatepass")):
                tokens += encoded
            else:
                break
        return tokens

    def _bytes(self, token: int) -> bytes:
        return self._vocabulary.tokens[token] or self._controls.get(token, "").encode()

    @cached_property
    def _controls(self) -> dict[int, str]:
        return {token: name for name, token in self._vocabulary.control_tokens.items()}

    @cached_property
    def _markers(self) -> Markers:
        return Markers(self._vocabulary)

    @cached_property
    def _source(self) -> str:
        """What users and tools have said, the newest first."""
        messages = reversed(self._hints.chat.messages) if self._hints else ()
        texts = (one.content for one in messages if not isinstance(one, AssistantMessage))
        return "\n".join(text[:_MOST_SOURCE] for text in texts)[:_MOST_SOURCE]

    @cached_property
    def _calls(self) -> CallGuesser | None:
        hints = self._hints
        return (
            CallGuesser(hints, self._source)
            if hints and (hints.chat.tools or hints.answers)
            else None
        )
