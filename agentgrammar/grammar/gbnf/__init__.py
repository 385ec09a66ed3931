"""Context-free grammars in GBNF, the notation of llama.cpp and XGrammar.

`lexer` and `parser` read the text into one expression for each rule. `linking` fuses the regular
ones into leaves and ties the others together.
"""

from typing import Final

from agentgrammar.errors import GrammarError, LimitError
from agentgrammar.grammar.gbnf.lexer import Source
from agentgrammar.grammar.gbnf.linking import link
from agentgrammar.grammar.gbnf.parser import parse
from agentgrammar.grammar.nodes import NOTHING, Grammar
from agentgrammar.grammar.regular.fuel import Fuel
from agentgrammar.grammar.regular.memo import memoised

__all__ = ["ebnf"]

MAX_EBNF_LENGTH: Final = 1_000_000
MAX_EBNF_WORK: Final = 4_000_000
"""The steps for one grammar, each about a quarter microsecond. A short rule takes 700."""


class _GrammarFuel(Fuel):
    __slots__ = ()

    def exceeded(self) -> LimitError:
        return LimitError(f"the rules take more steps than MAX_EBNF_WORK ({MAX_EBNF_WORK})")


def ebnf(text: str) -> Grammar:
    """The grammar whose rules are `text`, starting at `root`. It may be ambiguous or recursive."""
    if not isinstance(text, str):
        raise GrammarError(f"ebnf() takes the rules as a string, not {type(text).__name__}")
    if len(text) > MAX_EBNF_LENGTH:
        raise LimitError(f"the rules are longer than the limit MAX_EBNF_LENGTH ({MAX_EBNF_LENGTH})")
    return _compiled(text)


@memoised
def _compiled(text: str) -> Grammar:
    source = Source(text)
    fuel = _GrammarFuel(MAX_EBNF_WORK)
    rules = parse(source, fuel)
    grammar = link([rule.body for rule in rules], fuel)
    if grammar is NOTHING:
        raise source.error(
            "'root' matches no text: each of its alternatives recurs without end, or needs a "
            "character from an empty class",
            rules[0].offset,
        )
    return grammar
