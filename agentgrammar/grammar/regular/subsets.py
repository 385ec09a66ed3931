"""The subset construction: from an expression to its minimal automaton."""

from agentgrammar.grammar.automaton import Automaton
from agentgrammar.grammar.regular.assertions import Lookaround
from agentgrammar.grammar.regular.budget import Budget
from agentgrammar.grammar.regular.expressions import Expression
from agentgrammar.grammar.regular.positions import FINISH, Positions
from agentgrammar.grammar.regular.tables import Row, explore, minimal


def automaton_of(expression: Expression, budget: Budget) -> Automaton | None:
    """The automaton of `expression`, with every count written out and every weight 1."""
    positions = Positions(expression, budget)
    if positions.assertions:
        lookaround = Lookaround(positions)
        places, rows = explore(lookaround.start(), lookaround.moves, budget)
        return minimal(rows, list(map(lookaround.accepts, places)), positions.alphabet, budget)

    def searching(state: int) -> Row:
        # Once an unanchored pattern has matched, its other attempts no longer matter.
        return [
            (label, target & positions.sink | FINISH)
            if target & positions.sink and target & FINISH
            else (label, target)
            for label, target in positions.moves(state)
        ]

    states, rows = explore(
        positions.start, searching if positions.sink else positions.moves, budget
    )
    return minimal(rows, [bool(state & FINISH) for state in states], positions.alphabet, budget)
