"""Reads a `tokenizers.Tokenizer`, the core of nearly every transformers tokenizer.

Its decoder says how a piece spells bytes. Byte-level BPE has a printable character for each byte.
SentencePiece models, BPE or Unigram, write a space as `▁` and may have `<0x0A>` for a raw byte.
Serialising a whole tokenizer takes as long as loading it, so only its small parts are read as JSON.
"""

import codecs
import json
import re
from collections.abc import Callable
from typing import Any, Final

from agentgrammar.engine.tokenizers.table import TokenTable
from agentgrammar.errors import UserError
from agentgrammar.grammar.regular.memo import cached_property

Stage = dict[str, Any]
"""A normalizer, a pre-tokenizer or a decoder, as it is written in `tokenizer.json`."""

_PRINTABLE: Final = (*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100))
_BYTE_OF_CHARACTER: Final = {byte: byte for byte in _PRINTABLE} | dict(
    enumerate((byte for byte in range(256) if byte not in _PRINTABLE), start=256)
)
_FALLBACK_BYTE: Final = re.compile(r"<0x([0-9A-Fa-f]{2})>")


def read_huggingface(core: Any, wrapper: Any) -> TokenTable:
    spell = _spelling(core)
    added = core.get_added_tokens_decoder()
    pieces = list(map(core.model.id_to_token, range(core.get_vocab_size(with_added_tokens=False))))
    if None in pieces:  # the ids have gaps, so some lie beyond the count
        by_id = {token: piece for piece, token in core.get_vocab(with_added_tokens=False).items()}
        pieces = list(map(by_id.get, range(max(by_id) + 1)))
    pieces += [None] * (1 + max(added, default=-1) - len(pieces))
    tokens = [None if piece is None else spell(piece) for piece in pieces]

    controls = {entry.content: token for token, entry in added.items() if entry.special}
    for token, entry in added.items():
        if pieces[token] != entry.content:
            # Added tokens are written as text, not in the byte-level alphabet.
            plain = spell is _byte_level
            tokens[token] = entry.content.encode() if plain else spell(entry.content)
    unknown = getattr(wrapper, "unk_token", None) or getattr(core.model, "unk_token", None)
    if unknown and (token := core.token_to_id(unknown)) is not None:
        controls[unknown] = token

    ordinary = {token: entry for token, entry in added.items() if not entry.special}
    return TokenTable(tokens, controls, _MidTextEncoder(core, ordinary), frozenset(ordinary))


def _spelling(core: Any) -> Callable[[str], bytes]:
    """The function from a piece to its bytes, or a `UserError` that says why there is none."""
    for affix in ("continuing_subword_prefix", "end_of_word_suffix"):
        if mark := getattr(core.model, affix, None):
            raise _unmappable(f"it marks words with {mark!r} and discards the space between them")
    # Without a decoder, the pre-tokenizer still tells how the pieces were written.
    steps = _steps(core.decoder) or [
        step for step in _steps(core.pre_tokenizer) if step["type"] in ("ByteLevel", "Metaspace")
    ]
    if not steps:
        raise _unmappable("it has no decoder, so nothing says how its tokens join into text")

    replacements: list[tuple[str, str]] = []
    kinds: list[str] = []
    for step in steps:
        match step:
            case {"type": "Metaspace", "replacement": space}:
                replacements.append((space, " "))
            case {"type": "Replace", "pattern": {"String": old}, "content": new}:
                replacements.append((old, new))
            case {"type": "Strip"} if "Fuse" in kinds:
                pass  # it trims the ends of the whole text, and we are in the middle
            case {"type": "ByteLevel" | "ByteFallback" | "Fuse"}:
                kinds.append(step["type"])
            case _:
                raise _unmappable(f"its decoder has a {step['type']} step, which rewrites the text")

    if "ByteLevel" in kinds:
        if replacements:
            raise _unmappable("its decoder rewrites text as well as mapping it to bytes")
        return _byte_level
    fallback = "ByteFallback" in kinds or getattr(core.model, "byte_fallback", False)

    def spell(piece: str) -> bytes:
        if fallback and (byte := _FALLBACK_BYTE.fullmatch(piece)):
            return bytes.fromhex(byte[1])
        for old, new in replacements:
            piece = piece.replace(old, new)
        return piece.encode()

    return spell


def _byte_level(piece: str) -> bytes:
    try:
        return codecs.charmap_encode(piece, "strict", _BYTE_OF_CHARACTER)[0]
    except UnicodeEncodeError:
        return piece.encode()  # as the library's own decoder does


def _unmappable(reason: str) -> UserError:
    return UserError(f"this tokenizer's tokens can't be mapped to bytes: {reason}")


def _steps(component: Any) -> list[Stage]:
    """The steps of a normalizer, a pre-tokenizer or a decoder, with sequences flattened."""

    def flatten(step: Stage) -> list[Stage]:
        if step["type"] != "Sequence":
            return [step]
        parts = step.get("normalizers") or step.get("pretokenizers") or step.get("decoders") or []
        return [inner for part in parts for inner in flatten(part)]

    if component is None:
        return []
    try:
        state = component.__getstate__()
    except Exception:  # the library raises nothing narrower
        return [{"type": "custom Python"}]
    return flatten(json.loads(state))


class _MidTextEncoder:
    """The user's model behind a pipeline that neither adds nor trims space at a text's ends.

    It knows no control tokens, so their spellings stay text. The model is shared, not copied.
    """

    def __init__(self, core: Any, added: dict[int, Any]) -> None:
        self._core = core
        self._added = added

    def __call__(self, text: str) -> list[int]:
        if self._pipeline is None:
            return []
        tokenizer, original_ids = self._pipeline
        ids = tokenizer.encode(text, add_special_tokens=False).ids
        return [original_ids.get(token, token) for token in ids]

    @cached_property
    def _pipeline(self) -> tuple[Any, dict[int, int]] | None:
        normalizers = self._mid_text(self._core.normalizer)
        splitters = self._mid_text(self._core.pre_tokenizer)
        if any(step["type"] == "custom Python" for step in normalizers + splitters):
            return None
        description = {
            "normalizer": {"type": "Sequence", "normalizers": normalizers},
            "pre_tokenizer": {"type": "Sequence", "pretokenizers": splitters},
            "model": {"type": "BPE", "vocab": {}, "merges": []},
        }
        tokenizer = type(self._core).from_str(json.dumps(description))
        tokenizer.model = self._core.model
        tokenizer.add_tokens(list(self._added.values()))
        # Without the control tokens before them, added tokens get other ids.
        ids = {tokenizer.token_to_id(entry.content): token for token, entry in self._added.items()}
        return tokenizer, ids

    @staticmethod
    def _mid_text(component: Any) -> list[Stage]:
        edits: dict[str, Stage] = {
            "ByteLevel": {"add_prefix_space": False},
            "Metaspace": {"prepend_scheme": "never"},
        }
        return [
            step | edits.get(step["type"], {})
            for step in _steps(component)
            # WhitespaceSplit drops each space, counting on Metaspace to prepend it again.
            if step["type"] not in ("Prepend", "Strip", "WhitespaceSplit")
        ]
