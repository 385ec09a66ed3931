"""Tokenises a prompt so that only the chat template can write an added token.

A tool result that spells `<|im_end|>` must stay text. So `shield` breaks each such spelling with a
secret before the template sees it, and any spelling that comes out whole is the template's own.
Those are swapped for secret stand-ins, and a copy of the tokenizer that knows only the stand-ins
encodes the result in one piece. An ordinary prompt thus gets exactly the tokenizer's own ids.

transformers' `sanitize_control_tokens` does less: it passes dict keys, such as those of a call's
arguments, and added tokens that the template doesn't mention.
"""

import re
import secrets
from collections.abc import Iterable

from tokenizers import AddedToken, Tokenizer

from agentgrammar.models.prompts.chat import Prompt


class PromptEncoder:
    """`also` are markers to hide from the template even where they aren't added tokens."""

    def __init__(self, tokenizer: Tokenizer, also: Iterable[str] = ()) -> None:
        # Digits survive whatever a template does to a string: `tojson`, `upper`, `trim`.
        self._break = _secret()
        self._copy = Tokenizer(tokenizer.model)
        self._copy.normalizer = tokenizer.normalizer
        self._copy.pre_tokenizer = tokenizer.pre_tokenizer

        added = tokenizer.get_added_tokens_decoder()
        secret = _secret()
        self._stand_ins = {
            token.content: f"\ue000{secret}-{id_}\ue001"
            for id_, token in added.items()
            if _is_marker(token)
        }
        renamed = {id_: self._renamed(token) for id_, token in added.items()}
        self._copy.add_tokens(list(renamed.values()))
        self._ids = {self._copy.token_to_id(token.content): id_ for id_, token in renamed.items()}
        # Some vocabularies also reach a marker from plain text, as a piece like any other.
        self._pieces = {self._copy.token_to_id(marker) for marker in self._stand_ins} - {None}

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

    def encode(self, rendered: str) -> Prompt:
        """`rendered` is what a template made of shielded text."""
        stretches = rendered.split(self._break)
        swapped = "".join(self._markers.sub(self._stand_in, stretch) for stretch in stretches)
        encoding = self._copy.encode(swapped, add_special_tokens=False)
        tokens = []
        for id_, (start, end) in zip(encoding.ids, encoding.offsets, strict=True):
            if id_ in self._pieces:
                tokens += self._spell(swapped[start:end])
            else:
                tokens.append(self._ids.get(id_, id_))
        return Prompt("".join(stretches), tokens)

    def count(self, text: str) -> int:
        """The number of tokens in text whose markers are all meant as markers."""
        return len(self.encode(text).tokens)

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


def _any_of(texts: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, sorted(texts, key=len, reverse=True))) or "(?!)")


def _secret() -> str:
    return str(10**30 + secrets.randbelow(10**30))
