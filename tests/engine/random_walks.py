"""Random walks through a grammar, with what the reference matcher says at every step.

The reference is slow, so a walk is recorded once and then replayed on each engine.
"""

import copy
from dataclasses import dataclass
from random import Random

from agentgrammar.grammar import nodes
from tests.engine.random_grammars import SNIPPETS, VOCABULARY
from tests.reference import Reference

MAX_EFFORT = 12_000
"""The reference takes cubic time on an ambiguous grammar, so such a walk is cut short here."""

_SNIPPET_BYTES = set("".join(SNIPPETS).encode())
_FAMILIAR = {token for token, data in enumerate(VOCABULARY.tokens) if set(data) <= _SNIPPET_BYTES}


@dataclass(frozen=True)
class Position:
    """What must hold after `tokens`."""

    tokens: tuple[int, ...]
    allowed: frozenset[int]
    can_stop: bool
    is_finished: bool


class _Oracle:
    """The position after any tokens, given that it was asked for all their prefixes."""

    def __init__(self, grammar):
        self.root = Reference(grammar, VOCABULARY)
        self._known = {}

    def at(self, tokens):
        if tokens not in self._known:
            reference = self.root
            if tokens:
                reference = copy.copy(self._known[tokens[:-1]][0])
                reference.accept(tokens[-1])
            facts = (frozenset(reference.allowed()), reference.can_stop, reference.is_finished)
            self._known[tokens] = reference, Position(tokens, *facts)
        return self._known[tokens][1]


@dataclass(frozen=True)
class Move:
    """An action on one of the walk's matchers, which are numbered as they are made."""

    matcher: int
    action: str  # "new", "fork" (of the matcher `argument`), "accept", "refuse" or "rollback"
    argument: int | None
    position: Position


def record_walk(grammar, seed, length):
    random = Random(seed)
    oracle, writer = _Oracle(grammar), _Writer(grammar, random)
    written = [()]  # by matcher
    current = 0
    moves = [Move(0, "new", None, oracle.at(()))]
    while len(moves) < length and oracle.root.effort < MAX_EFFORT:
        tokens = written[current]
        allowed = oracle.at(tokens).allowed
        roll = random.random()
        if allowed and roll < 0.8:
            action, argument = "accept", writer.choose(allowed)
            written[current] += (argument,)
        elif roll < 0.3:
            action, argument, current = "new", None, len(written)
            written.append(())
        elif roll < 0.86 and tokens:
            action, argument = (
                "rollback",
                random.randint(1, len(tokens[-3:] if allowed else tokens)),
            )
            written[current] = tokens[:-argument]
        elif roll < 0.9:
            action, argument, current = "fork", current, len(written)
            written.append(tokens)
        else:
            if roll > 0.97:  # an older matcher must be unharmed by what its forks have done
                current = random.randrange(len(written))
            forbidden = _FAMILIAR - oracle.at(written[current]).allowed
            action, argument = "refuse", random.choice(sorted(forbidden))
        moves.append(Move(current, action, argument, oracle.at(written[current])))
    return moves


class _Writer:
    """Often tries to spell one of the grammar's markers, which chance alone would seldom do."""

    def __init__(self, grammar, random):
        self.random = random
        tags = [node for node in nodes.descendants(grammar) if isinstance(node, nodes.Tag)]
        self.markers = [marker.encode() for tag in tags for marker in (tag.begin, tag.end)]
        self.goal = b""

    def choose(self, allowed):
        random, tokens = self.random, VOCABULARY.tokens
        allowed = sorted(allowed)
        if not self.goal and self.markers and random.random() < 0.6:
            self.goal = random.choice(self.markers)
        on_course = [
            token
            for token in allowed
            if self.goal
            and tokens[token]
            and (self.goal.startswith(tokens[token]) or tokens[token].startswith(self.goal))
        ]
        if on_course:
            token = random.choice(on_course)
            self.goal = self.goal[len(tokens[token]) :]
            return token
        self.goal = b""
        controls = [token for token in allowed if not tokens[token]]
        familiar = [token for token in allowed if tokens[token] and token in _FAMILIAR]
        [pool] = random.choices([familiar, controls, allowed], [16, 1, 2])
        return random.choice(pool or familiar or allowed)
