"""A model's tokens as the engine sees them: the bytes that each id adds to the text.

An id is one of three things. An *ordinary* token adds bytes. A *control* token adds none and is
known by its spelling, which only markers and `token()` match; stop tokens are of this kind. An
*unused* id, such as the padding of the logits, has neither bytes nor a spelling.
"""

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Final

from agentgrammar.engine.tokenizers import find_stop_tokens, read_tokenizer
from agentgrammar.errors import UserError
from agentgrammar.grammar.regular.memo import cached_property


class Vocabulary:
    """Immutable, and shared by every grammar of an `Engine`.

    Args:
        tokens: By id, the bytes that a token adds in mid-text, or `None` if it adds none.
        control_tokens: The id of each control token, by its spelling.
        stop_tokens: The ids that end a generation.
        size: The width of the model's logits. By default, just wide enough for every id.
        encode: The tokenizer's own tokenisation of plain text that follows other text.
    """

    def __init__(
        self,
        tokens: Sequence[bytes | None],
        *,
        control_tokens: Mapping[str, int] = MappingProxyType({}),
        stop_tokens: Iterable[int],
        size: int | None = None,
        encode: Callable[[str], Sequence[int]] | None = None,
    ) -> None:
        table = _checked_tokens(tokens)
        controls = _checked_controls(control_tokens)
        stops = {_checked_id(token, "a stop token") for token in _listed(stop_tokens)}
        needed = max(len(table), 1 + max((*controls.values(), *stops), default=-1))
        size = needed if size is None else _checked_id(size, "size")
        if size < needed:
            raise UserError(
                f"size is {size}, but the vocabulary has ids up to {needed - 1}; "
                "size is the width of the model's logits"
            )
        if not size:
            raise UserError("a vocabulary needs at least one token")
        table += [b""] * (size - len(table))
        for token in sorted(stops.difference(controls.values())):
            if spelling := _decoded(table[token]):
                controls.setdefault(spelling, token)
        for token in (*controls.values(), *stops):
            table[token] = b""

        self.size: Final = size
        """The width of the logits, and so the number of bits in a mask."""
        self.tokens: Final[Sequence[bytes]] = tuple(table)
        """By id, the bytes that a token adds. Empty for control tokens and unused ids."""
        self.control_tokens: Final[Mapping[str, int]] = MappingProxyType(controls)
        """Ids by spelling. Stop tokens are among them, if they have a spelling."""
        self.stop_tokens: Final = tuple(sorted(stops))
        self._encode = encode

    @classmethod
    def from_tokenizer(
        cls,
        tokenizer: object,
        *,
        size: int | None = None,
        stop_tokens: Iterable[int] | None = None,
    ) -> "Vocabulary":
        """Reads a transformers, tokenizers, tiktoken, SentencePiece or mistral-common tokenizer.

        Args:
            tokenizer: Already loaded. It is neither changed nor copied.
            size: The width of the model's logits, where it differs from the tokenizer's length.
            stop_tokens: Replaces the default, which is every stop id that the tokenizer names, and
                the `config.json` and `generation_config.json` that lie beside it on disk.

        Raises:
            UserError: The tokens have no fixed bytes, or no stop token is known.
        """
        table = read_tokenizer(tokenizer)
        if size is not None:
            table = table.without_added_tokens_from(_checked_id(size, "size"))
        if stop_tokens is None and not (stop_tokens := find_stop_tokens(tokenizer)):
            kind = type(tokenizer).__name__
            raise UserError(f"this {kind} names no stop token; pass their ids as stop_tokens=")
        return cls(
            table.tokens,
            control_tokens=table.control_tokens,
            stop_tokens=stop_tokens,
            size=size,
            encode=table.encode,
        )

    @classmethod
    def of_bytes(cls) -> "Vocabulary":
        """One token for each byte, with the byte's value as its id, and the stop token 256."""
        tokens = [bytes([byte]) for byte in range(256)]
        return cls(tokens, stop_tokens=[256], encode=lambda text: text.encode())

    def token_id(self, name: str) -> int | None:
        """The control token spelled `name`, or else the ordinary token that adds just that text."""
        if name in self.control_tokens:
            return self.control_tokens[name]
        return self._ids.get(name.encode(errors="surrogatepass"))

    def encode(self, data: bytes) -> list[int] | None:
        """The ids that the tokenizer gives `data` in mid-text, where control spellings are text.

        `None` if there is no tokenizer, or if its ids wouldn't give back exactly `data`: it may
        normalise text or lack a character, and it can't take part of one.
        """
        text = _decoded(data)
        if self._encode is None or text is None:
            return None
        ids = list(self._encode(text))
        pieces = [self.tokens[token] if 0 <= token < self.size else b"" for token in ids]
        return ids if all(pieces) and b"".join(pieces) == data else None

    @cached_property
    def _ids(self) -> dict[bytes, int]:
        # Of two tokens with the same bytes the later wins: byte fallback comes first in a
        # vocabulary, and added tokens last.
        return {data: token for token, data in enumerate(self.tokens) if data}

    def __repr__(self) -> str:
        return f"<Vocabulary of {self.size} ids, stopping at {list(self.stop_tokens)}>"


def _decoded(data: bytes) -> str | None:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return None


def _checked_tokens(tokens: Sequence[bytes | None]) -> list[bytes]:
    if isinstance(tokens, Mapping) or not isinstance(tokens, Iterable):
        raise UserError(
            f"tokens must be a list of bytes, not {type(tokens).__name__}; "
            "a tokenizer goes through Vocabulary.from_tokenizer()"
        )
    table = [b"" if data is None else data for data in tokens]
    for token, data in enumerate(table):
        if not isinstance(data, bytes):
            raise UserError(f"tokens[{token}] must be bytes or None, not {data!r}")
    return table


def _checked_controls(control_tokens: Mapping[str, int]) -> dict[str, int]:
    if not isinstance(control_tokens, Mapping):
        raise UserError(f"control_tokens maps spellings to ids, so it can't be {control_tokens!r}")
    for name in control_tokens:
        if not isinstance(name, str) or not name:
            raise UserError(f"a control token's spelling must be some text, not {name!r}")
    return {name: _checked_id(token, f"the id of {name}") for name, token in control_tokens.items()}


def _listed(stop_tokens: Iterable[int]) -> Iterable[int]:
    if isinstance(stop_tokens, str) or not isinstance(stop_tokens, Iterable):
        raise UserError(f"stop_tokens takes a list of ids, not {stop_tokens!r}")
    return stop_tokens


def _checked_id(value: int, role: str) -> int:
    """`value` as a plain `int`, which a NumPy integer is not."""
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < 0:
        raise UserError(f"{role} must be a whole number, 0 or more, not {value!r}")
    return operator.index(value)
