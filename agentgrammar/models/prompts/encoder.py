"""Tokenises a prompt so that only the chat template can write an added token.

A tool result that spells `<|im_end|>` must stay text. So `shield` breaks each such spelling with a
secret before the template sees it, and any spelling that comes out whole is the template's own.
Those are swapped for secret stand-ins, and a copy of the tokenizer that knows only the stand-ins
encodes the result. An ordinary prompt thus gets exactly the tokenizer's own ids.

A tokenizer splits its input at added tokens before it does anything else. So the *segment* from one
to the next has the same ids in any prompt, and a turn tokenises only the segments that are new.

transformers' `sanitize_control_tokens` does less: it passes dict keys, such as those of a call's
arguments, and added tokens that the template doesn't mention.
"""

import re
import secrets
import sys
from array import array
from collections.abc import Iterable
from itertools import groupby
from typing import Final

from tokenizers import AddedToken, Tokenizer
from tokenizers.models import BPE

from agentgrammar.grammar.regular.memo import Memo
from agentgrammar.models.prompts.chat import Prompt
from agentgrammar.models.prompts.windows import WINDOW, windows

MAX_PROMPT_MEMO_BYTES: Final = 2**26
"""What each model keeps of recent texts, shielded or with their tokens."""

_ENTRY_BYTES: Final = 250  # a memo's own, beside the key and the value
_TOKENS_AT_A_CUT: Final = 16


class TooManyTokens(Exception):
    """Tokenising was given up."""


class PromptEncoder:
    """`also` are markers to hide from the template even where they aren't added tokens."""

    def __init__(self, tokenizer: Tokenizer, also: Iterable[str] = ()) -> None:
        # Digits survive whatever a template does to a string: `tojson`, `upper`, `trim`.
        self._break = _secret()
        self._copy = Tokenizer(tokenizer.model)
        self._copy.normalizer = tokenizer.normalizer
        self._copy.pre_tokenizer = tokenizer.pre_tokenizer

        added = tokenizer.get_added_tokens_decoder()
        self._boundary, within = f"\ue000{_secret()}-", f"\ue000{_secret()}+"
        self._stand_ins = {
            token.content: f"{self._boundary if _starts_segment(token) else within}{id_}\ue001"
            for id_, token in added.items()
            if _is_marker(token)
        }
        renamed = {id_: self._renamed(token) for id_, token in added.items()}
        self._copy.add_tokens(list(renamed.values()))
        self._ids = {self._copy.token_to_id(token.content): id_ for id_, token in renamed.items()}
        # Some vocabularies also reach a marker from plain text, as a piece like any other.
        self._pieces = {self._copy.token_to_id(marker) for marker in self._stand_ins} - {None}
        self._eats_spaces = any(token.lstrip or token.rstrip for token in added.values())
        self._memo = Memo(MAX_PROMPT_MEMO_BYTES)

        markers = set(self._stand_ins)
        self._markers, self._hidden = _any_of(markers), _any_of(markers.union(also))
        self._longest = max(map(len, markers), default=0)
        self._starts = _any_of({marker[0] for marker in markers})
        self._prefixes = {marker[:end] for marker in markers for end in range(1, len(marker))}
        # Templates put brackets around some strings, such as the keys of a schema.
        self._unopened = _any_of({m[cut:] for m in markers for cut in (1, 2) if len(m) > cut + 1})
        self._cores = {m[cut:-end] for m in markers for cut in (1, 2) for end in (1, 2)} - {""}

    def shield(self, text: str) -> str:
        """`text`, altered until `encode` so that no added token starts inside it."""
        if known := self._memo.entries.get(("shielded", text)):
            return str(known[0])
        shielded = self._shield(text)
        self._remember("shielded", text, shielded)
        return shielded

    def encode(self, rendered: str, most: int = sys.maxsize) -> Prompt:
        """`rendered` is what a template made of shielded text. It gives up past `most` tokens."""
        stretches = rendered.split(self._break)
        first, *others = self._swap(stretches).split(self._boundary)
        tokens = array("I")
        for segment in (first, *(self._boundary + other for other in others)):
            if known := self._memo.entries.get(("tokens", segment)):
                ids = known[0]
            else:
                ids = self._segment_ids(segment, most - len(tokens))
                self._remember("tokens", segment, ids)
            tokens += ids
            if len(tokens) > most:
                raise TooManyTokens
        return Prompt("".join(stretches), tokens.tolist())

    def count(self, text: str) -> int:
        """The number of tokens in text whose markers are all meant as markers."""
        return len(self._segment_ids(self._swap([text]), sys.maxsize))

    def _remember(self, kind: str, text: str, value: object) -> None:
        size = _ENTRY_BYTES + sys.getsizeof(text) + sys.getsizeof(value)
        if size < MAX_PROMPT_MEMO_BYTES // 4:  # or one text would push all the others out
            self._memo.add((kind, text), value, size)

    def _shield(self, text: str) -> str:
        # A tokenizer refuses a lone surrogate, which a file's name may hold.
        text = text.encode(errors="backslashreplace").decode()
        parts = []
        start = 0
        while match := self._hidden.search(text, start):
            parts.append(text[start : match.start() + 1])
            start = match.start() + 1
        parts.append(text[start:])
        shielded = self._break.join(parts)
        # What the template writes on either side, after trimming, could complete a marker.
        trimmed = text.strip()
        before = self._break if self._unopened.match(trimmed) else ""
        after = self._break if trimmed in self._cores or self._ends_unfinished(trimmed) else ""
        return before + shielded + after

    def _swap(self, stretches: list[str]) -> str:
        return "".join(self._markers.sub(self._stand_in, stretch) for stretch in stretches)

    def _segment_ids(self, segment: str, most: int) -> "array[int]":
        ids = array("I")
        # Unigram breaks ties by sums of scores, whose rounding depends on where the text starts.
        is_bpe = isinstance(self._copy.model, BPE)
        for window, repeated in windows(segment, self._tokenise) if is_bpe else [(segment, 0)]:
            if len(window) > max(2 * WINDOW, most):
                self._check_uncut(window, most)
            ids.extend(self._tokenise(window)[repeated:])
            if len(ids) > most:
                raise TooManyTokens
        return ids

    def _check_uncut(self, text: str, most: int) -> None:
        """Text with no place for an exact cut has well over half the tokens of its slices."""
        for start in range(0, len(text), WINDOW):
            part = text[start : start + WINDOW]
            count = len(self._tokenise(part.strip() if self._eats_spaces else part))
            most -= max(count // 2 - _TOKENS_AT_A_CUT, 0)
            if most < 0:
                raise TooManyTokens

    def _tokenise(self, text: str) -> list[int]:
        # Unlike `encode`, this releases the GIL.
        [encoding] = self._copy.encode_batch([text], add_special_tokens=False)
        ids = encoding.ids
        if self._pieces.isdisjoint(ids):
            return list(map(self._ids.get, ids, ids))
        tokens = []
        for id_, (start, end) in zip(ids, encoding.offsets, strict=True):
            if id_ in self._pieces:
                tokens += self._spell(text[start:end])
            else:
                tokens.append(self._ids.get(id_, id_))
        return tokens

    def _ends_unfinished(self, text: str) -> bool:
        starts = self._starts.finditer(text, max(len(text) - self._longest, 0))
        return any(text[start.start() :] in self._prefixes for start in starts)

    def _stand_in(self, match: re.Match[str]) -> str:
        return self._stand_ins[match.group()]

    def _spell(self, text: str) -> list[int]:
        return [token.id for character in text for token in self._copy.model.tokenize(character)]

    def _renamed(self, token: AddedToken) -> AddedToken:
        return AddedToken(
            self._stand_ins.get(token.content, token.content),
            lstrip=token.lstrip,
            rstrip=token.rstrip,
            normalized=token.normalized,
        )


def _is_marker(token: AddedToken) -> bool:
    """Some tokenizers add runs of whitespace and single characters, which are ordinary text."""
    return bool(token.special or (len(token.content) > 1 and token.content.strip(" \t\r\n▁")))


def _starts_segment(token: AddedToken) -> bool:
    """Otherwise the text before it is normalised together with it, or loses its last spaces."""
    return not (token.normalized or token.lstrip)


def _any_of(texts: Iterable[str]) -> re.Pattern[str]:
    """Matches the longest. It is a trie, or each `<` in a text would try hundreds of markers."""

    def branches(ends: list[str]) -> str:
        if len(ends) == 1:
            return re.escape(ends[0])
        options = (
            re.escape(first) + branches([end[1:] for end in group])
            for first, group in groupby(filter(None, ends), key=lambda end: end[0])
        )
        return f"(?:{'|'.join(options)})" + ("" if ends[0] else "?")

    ordered = sorted(set(texts))
    return re.compile(branches(ordered) if ordered else "(?!)")


def _secret() -> str:
    return str(10**30 + secrets.randbelow(10**30))
