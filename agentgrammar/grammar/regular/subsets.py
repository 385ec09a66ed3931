"""The subset construction: from an expression to its minimal automaton."""

from operator import and_, gt

from agentgrammar.grammar.automaton import Automaton
from agentgrammar.grammar.regular.algebra import product
from agentgrammar.grammar.regular.anchors import leading_lookaheads
from agentgrammar.grammar.regular.assertions import Lookaround
from agentgrammar.grammar.regular.expressions import ASSERTS, Expression
from agentgrammar.grammar.regular.fuel import Fuel
from agentgrammar.grammar.regular.positions import FINISH, Positions
from agentgrammar.grammar.regular.tables import Row, explore, minimal


def automaton_of(expression: Expression, fuel: Fuel) -> Automaton | None:
    """The automaton of `expression`, with every count written out and every weight 1."""
    if not expression.holds & ASSERTS:
        return _determinised(expression, fuel)
    # A lookahead at the start is about the whole text. Minimising it first and then taking the
    # product is ten times as fast as carrying its threads along.
    conditions, rest = leading_lookaheads(expression)
    automaton = _determinised(rest, fuel)
    for condition, wanted in conditions:
        other = _determinised(condition, fuel)
        if automaton is None or (wanted and other is None):
            return None
        if other is not None:
            automaton = product(automaton, other, and_ if wanted else gt, fuel)
    return automaton


def _determinised(expression: Expression, fuel: Fuel) -> Automaton | None:
    positions = Positions(expression, fuel)
    if positions.assertions:
        lookaround = Lookaround(positions)
        places, rows = explore(lookaround.start(), lookaround.moves, fuel)
        return minimal(rows, list(map(lookaround.accepts, places)), positions.alphabet, fuel)

    def essential_moves(state: int) -> Row:
        return [(label, positions.essential(target)) for label, target in positions.moves(state)]

    step = essential_moves if positions.has_spares else positions.moves
    states, rows = explore(positions.start, step, fuel)
    return minimal(rows, [bool(state & FINISH) for state in states], positions.alphabet, fuel)
