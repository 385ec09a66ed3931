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
from agentgrammar.grammar.regular.memo import memoised

__all__ = ["ebnf"]

MAX_EBNF_LENGTH: Final = 1_000_000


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
    rules = parse(source)
    grammar = link([rule.body for rule in rules])
    if grammar is NOTHING:
        raise source.error(
            "'root' matches no text: each of its alternatives recurs without end, or needs a "
            "character from an empty class",
            rules[0].offset,
        )
    return grammar
