"""The builders that compose grammars. They check their arguments, so mistakes surface here."""

import reprlib
from collections.abc import Iterable

from agentgrammar.errors import GrammarError
from agentgrammar.grammar.checks import check_bounds, checked_markers, checked_text, checked_texts
from agentgrammar.grammar.nodes import (
    EMPTY,
    NOTHING,
    Choice,
    Exact,
    Grammar,
    OneOf,
    Repeat,
    Sequence,
    Text,
    Token,
)
from agentgrammar.grammar.regular.repetition import fused_repeat


def literal(text: str) -> Grammar:
    """Exactly `text`."""
    return Exact(checked_text(text, "a literal"))


def choice(strings: Iterable[str]) -> Grammar:
    """One of `strings`. A step costs the same however many there are."""
    options = checked_texts(strings, "choice()")
    if not options:
        raise GrammarError("choice() needs at least one string")
    return Choice(options)


def sequence(*parts: Grammar | str) -> Grammar:
    """Each part in turn."""
    kept = tuple(part for part in map(as_grammar, parts) if part.digest != EMPTY.digest)
    if any(part is NOTHING for part in kept):
        return NOTHING
    if len(kept) > 1:
        return Sequence(kept)
    return kept[0] if kept else EMPTY


def one_of(*parts: Grammar | str) -> Grammar:
    """Any one of the parts."""
    if not parts:
        raise GrammarError("one_of() needs at least one part")
    kept = tuple(part for part in map(as_grammar, parts) if part is not NOTHING)
    if len(kept) > 1:
        return OneOf(kept)
    return kept[0] if kept else NOTHING


def repeat(part: Grammar | str, min: int = 0, max: int | None = None) -> Grammar:
    """`part`, from `min` to `max` times. Large bounds cost no more than small ones."""
    body = as_grammar(part)
    check_bounds(min, max, "min", "max")
    if body is NOTHING:
        return NOTHING if min else EMPTY
    if max == 0:
        return EMPTY
    if min == max == 1:
        return body
    return (max != 1 and fused_repeat(body, min, max)) or Repeat(body, min, max)


def text(*, excludes: Iterable[str] = (), max_tokens: int | None = None) -> Grammar:
    """Free text that holds none of `excludes`. Inside a `tag` it ends at the first `end`.

    When `max_tokens` are spent, the character is finished and the text must end.
    """
    check_bounds(0, max_tokens, "", "max_tokens")
    return Text(checked_markers(excludes, "excludes"), max_tokens=max_tokens)


def token(id_or_name: int | str) -> Grammar:
    """One exact token, by its id or its spelling."""
    if isinstance(id_or_name, str) and id_or_name:
        return Token(checked_text(id_or_name, "a token's name"))
    if type(id_or_name) is int and id_or_name >= 0:
        return Token(id_or_name)
    shown = reprlib.repr(id_or_name)
    raise GrammarError(f"token() takes a token's id or its spelling, not {shown}")


def as_grammar(part: Grammar | str) -> Grammar:
    if isinstance(part, Grammar):
        return part
    if isinstance(part, str):
        return literal(part)
    raise GrammarError(
        f"expected a grammar or a string, not {type(part).__name__}; "
        "a schema or a type goes through json_schema()"
    )
