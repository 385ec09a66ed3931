"""`repeat()` over small regular grammars as one leaf, as if the whole had been a pattern.

Otherwise `repeat(regex("[a-z]"))` would send every token of two letters through the parser.
"""

from typing import Final

from agentgrammar.grammar.nodes import Chars, Choice, Exact, Grammar, OneOf, Repeat, Sequence
from agentgrammar.grammar.regular.expressions import (
    Expression,
    Machine,
    any_of,
    concat,
    either,
    loop,
    word,
)
from agentgrammar.grammar.regular.fuel import Fuel
from agentgrammar.grammar.regular.fusion import Fusion
from agentgrammar.grammar.regular.memo import memoised

_MAX_NODES: Final = 32
_MAX_SIZE: Final = 256
"""Past these, a body is likely to be long in the text too, and few tokens cross its ends."""


def fused_repeat(body: Grammar, low: int, high: int | None) -> Grammar | None:
    """`body`, `low` to `high` times, as one leaf; or `None` if it doesn't make one."""
    return _fused_repeat(body, low, high) if _is_small_and_regular(body) else None


def _is_small_and_regular(body: Grammar) -> bool:
    nodes = [body]
    size = 0
    for node in nodes:
        match node:
            case Exact():
                size += len(node.text)
            case Choice():
                size += sum(map(len, node.strings))
            case Chars(encoding="text", min=0, max=None):
                size += len(node.automaton.edges)
            case Sequence() | OneOf() | Repeat():
                nodes += node.children
            case _:
                return False
        if len(nodes) > _MAX_NODES or size > _MAX_SIZE:
            return False
    return True


@memoised
def _fused_repeat(body: Grammar, low: int, high: int | None) -> Grammar | None:
    return Fusion("text", Fuel()).leaf(loop(_expression(body), low, high))


def _expression(node: Grammar) -> Expression:
    match node:
        case Exact():
            return word(node.text)
        case Choice():
            return either(map(word, node.strings))
        case Chars():
            first, *others = node.automaton.edges
            if others == [()] and not node.nullable and all(edge[2] for edge in first):
                return any_of(tuple(edge[:2] for edge in first))
            return Machine(node.automaton)
        case Repeat():
            return loop(_expression(node.body), node.min, node.max)
        case OneOf():
            return either(map(_expression, node.children))
    return concat(map(_expression, node.children))
