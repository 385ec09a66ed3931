"""What a turn asks of any server and hears back, before a protocol gives it that server's names."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from agentgrammar.settings import ModelSettings


@dataclass(frozen=True, slots=True)
class Sampling:
    """Every field is sent, since each server has defaults of its own."""

    temperature: float
    top_p: float
    top_k: int
    """0 keeps every token."""
    min_p: float
    repetition_penalty: float
    seed: int | None

    @classmethod
    def of(cls, settings: ModelSettings, config: Mapping[str, Any]) -> Self:
        """As for a local model: `settings`, then the generation `config`, and greedy by default."""

        def setting(name: str, neutral: float) -> Any:
            value = getattr(settings, name, None)
            return config.get(name, neutral) if value is None else value

        asked = any(v is not None for v in (settings.temperature, settings.top_k, settings.top_p))
        return cls(
            temperature=setting("temperature", 1) if asked or config.get("do_sample") else 0,
            top_p=setting("top_p", 1),
            top_k=setting("top_k", 0),
            min_p=setting("min_p", 0),
            repetition_penalty=setting("repetition_penalty", 1),
            seed=settings.seed,
        )


@dataclass(frozen=True, slots=True)
class Request:
    prompt: Sequence[int]
    grammar: Any
    """As the protocol exported it."""
    max_tokens: int
    sampling: Sampling


@dataclass(frozen=True, slots=True)
class Delta:
    """One frame of a reply."""

    text: str = ""
    tokens: int | None = None
    """How many the reply has had so far, if the frame says."""
    end: str | None = None
    """`"stop"` if the model ended the reply, and `"length"` if a token limit did."""
    prompt_tokens: int | None = None


class ServerFault(Exception):
    """A frame reports a failure, or breaks its protocol."""

    def __init__(self, what: str, detail: object = "") -> None:
        super().__init__(what)
        self.what = what
        self.detail = detail
