"""From the rules' expressions to one grammar, with the regular rules fused into leaves.

A rule is regular if all that it uses is, or if it only recurs at its own start or end, as
`ws ::= ([ \\t] ws)?` does. Such a rule is written out where that makes a whole rule or a whole loop
regular. Elsewhere it stays a leaf of its own, so that all its uses share their masks.
"""

from collections.abc import Callable, Iterator
from typing import Final

from agentgrammar.grammar.cycles import components
from agentgrammar.grammar.nodes import NOTHING, Grammar
from agentgrammar.grammar.regular.expressions import (
    EMBEDS,
    NEVER,
    NO_TEXT,
    AnyOf,
    Concat,
    Either,
    Embedded,
    Expression,
    Loop,
    Word,
    concat,
    either,
    loop,
)
from agentgrammar.grammar.regular.fuel import Fuel
from agentgrammar.grammar.regular.fusion import Fusion
from agentgrammar.grammar.rules import reference, tie

# Larger rules aren't written out in others: a chain of them could double in size at each link.
_MAX_INLINE_SIZE: Final = 500
_MAX_INLINE_DEPTH: Final = 24
_MAX_INLINED_IN_ALL: Final = 200_000


class Use(Embedded):
    """A mention of the rule with this index."""

    __slots__ = ("index",)

    def __init__(self, index: int) -> None:
        super().__init__(reference(index))
        self.index: Final = index


class Macro(Embedded):
    """A ready-made grammar that refers to these rules."""

    __slots__ = ("uses",)

    def __init__(self, grammar: Grammar, uses: list[Use]) -> None:
        super().__init__(grammar)
        self.uses: Final = uses


def link(bodies: list[Expression], fuel: Fuel) -> Grammar:
    """The grammar of the first rule."""
    inliner = _Inliner()
    linked: dict[int, Expression] = {}
    for members in components([list(_uses(body)) for body in bodies]):
        for index in members:
            linked[index] = inliner.define(index, bodies[index])

    fusion = Fusion("text", fuel)
    grammars: list[Grammar] = [NOTHING] * len(bodies)
    reached, seen = [0], {0}
    for index in reached:
        grammars[index] = fusion.grammar(linked[index])
        for used in _uses(linked[index]):
            if used not in seen:
                seen.add(used)
                reached.append(used)
    return tie(grammars)[0]


class _Inliner:
    def __init__(self) -> None:
        self._regular: dict[int, Expression] = {}
        self._room = _MAX_INLINED_IN_ALL

    def define(self, index: int, body: Expression) -> Expression:
        """The rule's body with its regular parts written out. Those it uses come first."""
        uses = set(_uses(body))
        written_out = None
        if self._regular.keys() >= uses - {index} and self._make_room(body):
            written_out = self._written_out(body)
            if index in uses:
                written_out = _without_recursion(written_out, index)
        if written_out is None or written_out.holds & EMBEDS:
            return self._with_fused_loops(body)
        if written_out.size <= _MAX_INLINE_SIZE and written_out.depth <= _MAX_INLINE_DEPTH:
            self._regular[index] = written_out
        return written_out

    def _make_room(self, node: Expression) -> bool:
        size = sum(self._regular[used].size for used in _uses(node) if used in self._regular)
        fits = size <= min(4 * _MAX_INLINE_SIZE, self._room)
        if fits:
            self._room -= size
        return fits

    def _written_out(self, node: Expression) -> Expression:
        if isinstance(node, Use):
            return self._regular.get(node.index, node)
        return _rebuilt(node, self._written_out)

    def _with_fused_loops(self, node: Expression) -> Expression:
        if isinstance(node, Use):
            simple = self._regular.get(node.index)
            return simple if isinstance(simple, AnyOf | Word) else node
        repeats = isinstance(node, Loop) and node.max != 1
        if repeats and self._regular.keys() >= set(_uses(node)) and self._make_room(node):
            return self._written_out(node)
        return _rebuilt(node, self._with_fused_loops)


def _rebuilt(node: Expression, rewrite: Callable[[Expression], Expression]) -> Expression:
    match node:
        case Concat() if node.holds & EMBEDS:
            return concat(map(rewrite, node.parts))
        case Either() if node.holds & EMBEDS:
            return either(map(rewrite, node.options))
        case Loop() if node.holds & EMBEDS:
            return loop(rewrite(node.body), node.min, node.max)
    return node


def _uses(root: Expression) -> Iterator[int]:
    pending = [root]
    while pending:
        match node := pending.pop():
            case Use():
                yield node.index
            case Macro():
                pending += node.uses
            case Concat() if node.holds & EMBEDS:
                pending += node.parts
            case Either() if node.holds & EMBEDS:
                pending += node.options
            case Loop():
                pending.append(node.body)


def _without_recursion(body: Expression, index: int) -> Expression | None:
    """By Arden's rule, `A ::= x A | y` is `x* y`, and `A ::= A x | y` is `y x*`."""
    for step in (1, -1):
        if split := _split(body, index, step):
            again, last = split
            return concat([loop(again, 0, None), last][::step])
    return None


def _split(node: Expression, index: int, step: int) -> tuple[Expression, Expression] | None:
    """`(x, y)`, both regular, such that `node` is `x A | y`; or `A x | y`, if `step` is -1."""
    match node:
        case _ if not node.holds & EMBEDS:
            return NEVER, node
        case Use() if node.index == index:
            return NO_TEXT, NEVER
        case Either():
            splits = [split for option in node.options if (split := _split(option, index, step))]
            if len(splits) == len(node.options):
                return either(x for x, _ in splits), either(y for _, y in splits)
        case Loop(min=0, max=1):
            if split := _split(node.body, index, step):
                return split[0], either([split[1], NO_TEXT])
        case Concat():
            *front, edge = node.parts[::step]
            if not concat(front).holds & EMBEDS and (split := _split(edge, index, step)):
                return concat([*front, split[0]][::step]), concat([*front, split[1]][::step])
    return None
