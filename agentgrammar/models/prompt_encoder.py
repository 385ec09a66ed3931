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

from tokenizers import AddedToken, Tokenizer

from agentgrammar.models.base import Prompt


class PromptEncoder:
    def __init__(self, tokenizer: Tokenizer) -> None:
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

        markers = sorted(self._stand_ins, key=len, reverse=True)
        self._markers = re.compile("|".join(map(re.escape, markers)) or "(?!)")
        self._prefixes = tuple({m[:end] for m in markers for end in range(1, len(m))})

    def shield(self, text: str) -> str:
        """`text`, altered until `encode` so that no added token starts inside it."""
        # A tokenizer refuses a lone surrogate, which a file's name may hold.
        text = text.encode(errors="backslashreplace").decode()
        parts = []
        start = 0
        while match := self._markers.search(text, start):
            parts.append(text[start : match.start() + 1])
            start = match.start() + 1
        parts.append(text[start:])
        shielded = self._break.join(parts)
        # What the template writes next could complete a marker.
        return shielded + self._break if text.rstrip().endswith(self._prefixes) else shielded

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


def _secret() -> str:
    return str(10**30 + secrets.randbelow(10**30))
