"""A counted loop with its neighbours as one small automaton, whose weight is the count.

`(word){5,50}` becomes the automaton of `(word)+` with weight 1 on one step of each word. That takes
a count which the text decides, or, for an upper bound, just the *least* count that explains it.
Readings may disagree by one for a while, so a state is two sets of positions: the readings whose
count is the weight so far, and those that are one ahead.
"""

from collections.abc import Iterator

from agentgrammar.grammar.automaton import Automaton
from agentgrammar.grammar.regular.expressions import Expression
from agentgrammar.grammar.regular.fuel import Fuel
from agentgrammar.grammar.regular.positions import FINISH, Positions
from agentgrammar.grammar.regular.tables import explore, members, minimal


class _Ambiguous(Exception):
    """The weights of one deterministic automaton can't give the count."""


def tallying(expression: Expression, fuel: Fuel, *, exact: bool) -> Automaton | None:
    """The automaton that weighs a text by the `Tallied` parts it passes, or `None` if none can.

    Unless `exact`, a text that can be read in several ways weighs the least of their counts.
    """
    positions = Positions(expression, fuel)
    shift = len(positions.follow)

    def settle(level: int, ahead: int) -> tuple[int, int]:
        """Steps over the tallies that are next."""
        if not ahead and not level & positions.tallies:
            return level, 0
        two_ahead = _after_tallies(positions, ahead)
        ahead = (ahead | _after_tallies(positions, level)) & ~positions.tallies
        level &= ~positions.tallies
        if not exact:
            two_ahead &= ~(level | ahead)
            ahead &= ~level
        if two_ahead or ahead & (level | FINISH):
            raise _Ambiguous
        return level, ahead

    def step(state: tuple[int, int]) -> Iterator[tuple[int, tuple[int, int]]]:
        for label, target in positions.moves(*state):
            level, ahead = target & (1 << shift) - 1, target >> shift
            if level:
                yield label << positions.alphabet.width, settle(level, ahead)
            else:
                yield label, settle(ahead, 0)

    try:
        states, rows = explore(settle(positions.start, 0), step, fuel)
    except _Ambiguous:
        return None
    return minimal(rows, [bool(level & FINISH) for level, _ in states], positions.alphabet, fuel)


def _after_tallies(positions: Positions, state: int) -> int:
    after = 0
    for tally in members(state & positions.tallies):
        after |= positions.follow[tally]
    return after
