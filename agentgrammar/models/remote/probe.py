"""Tells whether a server's token ids mean what ours do, from the ids that it gives a text.

The ids are decoded, not compared. A converted or quantised copy of a model may split a text
differently, or add a space or a BOS token. That does no harm, since prompts go out as ids.
"""

from collections.abc import Iterable
from typing import Any, Final

# Related vocabularies share their first and commonest tokens, so this has rare ones too.
_TEXT: Final = (
    "The lighthouse keeper's 1,907 quarrelsome jackdaws: "
    '{"def": [x_2 ** 0.5]} Größe façade привет 世界 こんにちは 안녕 مرحبا'
)


class TokenizerProbe:
    def __init__(self, tokenizer: Any, markers: Iterable[str]) -> None:
        self._tokenizer = tokenizer.backend_tokenizer
        self.text: Final = " ".join([_TEXT, *markers])

    def misreading(self, ids: object) -> str | None:
        """What the server's `ids` for `text` mean to our tokenizer, if that is something else."""
        if not (isinstance(ids, list) and ids and all(map(_is_id, ids))):
            return None
        ours = self._decode(self._tokenizer.encode(self.text, add_special_tokens=False).ids)
        theirs = self._decode(ids)
        if "".join(ours.split()) in "".join(theirs.split()):
            return None
        return theirs or "nothing"

    def _decode(self, ids: list[int]) -> str:
        return str(self._tokenizer.decode(ids, skip_special_tokens=False))


def _is_id(value: object) -> bool:
    return isinstance(value, int) and 0 <= value < 2**32
