"""What each tokenizer's reader returns: the raw material of a `Vocabulary`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace


@dataclass(frozen=True, slots=True)
class TokenTable:
    tokens: list[bytes | None]
    """By id, the bytes that a token adds in mid-text."""
    control_tokens: dict[str, int]
    encode: Callable[[str], Sequence[int]]
    """Tokenises plain text with no prefix space, no BOS and no control tokens."""
    added: frozenset[int] = frozenset()
    """The ordinary tokens that were added after training."""

    def without_added_tokens_from(self, size: int) -> "TokenTable":
        """Drops the added and control tokens that have no logit, like Gemma 3's image token.

        A trained token with no logit means that `size` is wrong, so those stay for the caller to
        find.
        """
        optional = self.added.union(self.control_tokens.values())
        end = len(self.tokens)
        while end > size and (end - 1 in optional or not self.tokens[end - 1]):
            end -= 1
        controls = {name: token for name, token in self.control_tokens.items() if token < size}
        return replace(self, tokens=self.tokens[:end], control_tokens=controls)
