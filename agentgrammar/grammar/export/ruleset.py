"""A set of rules, of which rule 0 is the root, and what it fails to enforce.

Lowering makes a rule of nearly everything. `inline` then removes those that a reader wouldn't want.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Final, Generic, TypeVar

from agentgrammar.errors import LimitError
from agentgrammar.grammar.export.expressions import (
    IMPOSSIBLE,
    Count,
    Expression,
    Literal,
    RuleRef,
    callees,
    children,
    concat,
    count,
    either,
    rewritten,
    walk,
)
from agentgrammar.grammar.nodes import Unenforced

MAX_EXPORT_RULES: Final = 200_000
"""How many rules an export may have before the small ones are inlined."""

_MOST_INLINED_PARTS: Final = 32
_SHORT_LITERAL: Final = 16

Arc = tuple[int, Expression, int]
T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Export(Generic[T]):
    """A grammar in a server's notation."""

    value: T
    unenforced: tuple[Unenforced, ...]
    """What the grammar enforces and `value` doesn't. A path is the nearest few labels."""


@dataclass(frozen=True, slots=True)
class TextRule:
    """Any text that holds none of `excludes`, which some servers have a faster form for."""

    excludes: tuple[str, ...]
    budget: int | None
    place: str

    def uncounted_budget(self) -> Unenforced:
        return Unenforced(self.place, f"a grammar can't count its budget of {self.budget} tokens")


class Ruleset:
    def __init__(self) -> None:
        self.bodies: list[Expression] = []
        self.names: dict[int, str] = {}
        """Of the rules that are worth keeping. Two may have the same name."""
        self.texts: dict[int, TextRule] = {}
        self.unenforced: list[Unenforced] = []
        self._known: dict[Expression, RuleRef] = {}

    def export(self, value: T) -> Export[T]:
        return Export(value, tuple(dict.fromkeys(self.unenforced)))

    def reserve(self, name: str | None = None) -> RuleRef:
        """A new rule, whose body is to be set."""
        if len(self.bodies) >= MAX_EXPORT_RULES:
            raise LimitError(
                f"the export needs more than MAX_EXPORT_RULES ({MAX_EXPORT_RULES}) rules"
            )
        if name:
            self.names[len(self.bodies)] = name
        self.bodies.append(IMPOSSIBLE)
        return RuleRef(len(self.bodies) - 1)

    def add(self, body: Expression, name: str | None = None) -> Expression:
        """`body` as a single item: the one rule that has it, unless it is a single item already."""
        if not children(body):
            return body
        if body not in self._known:
            call = self._known[body] = self.reserve(name)
            self.bodies[call.rule] = body
        return self._known[body]

    def paths(self, arcs: Iterable[Arc], ends: Iterable[int]) -> Expression:
        """Any path of arcs from state 0 to one of `ends`. Every state must lie on such a path."""
        graph = _Graph(self)
        graph.link(_START, concat(), 0)
        for source, label, target in arcs:
            graph.link(source, label, target)
        for end in ends:
            graph.link(end, concat(), _END)
        return graph.solve()

    def reachable(self, roots: Iterable[int] = (0,)) -> list[int]:
        """The rules in use, breadth first."""
        found = list(dict.fromkeys(roots))
        seen = set(found)
        for rule in found:
            for callee in callees(self.bodies[rule]):
                if callee not in seen:
                    seen.add(callee)
                    found.append(callee)
        return found

    def inline(self) -> None:
        """Replaces calls to unnamed rules that are trivial, or small and used once."""
        bodies = self.bodies
        uses = Counter(callee for rule in self.reachable() for callee in callees(bodies[rule]))
        finished: set[int] = set()

        def is_spare(part: Expression) -> bool:
            return (
                isinstance(part, RuleRef) and part.rule in finished and part.rule not in self.names
            )

        def inlined(part: Expression) -> Expression:
            if isinstance(part, RuleRef) and is_spare(part):
                body = bodies[part.rule]
                if _is_trivial(body) or (uses[part.rule] == 1 and _is_small(body)):
                    return body
            return part

        for rule in self._callees_first():
            body = rewritten(bodies[rule], inlined)
            if isinstance(body, RuleRef) and is_spare(body) and uses[body.rule] == 1:
                body = bodies[body.rule]
            bodies[rule] = body
            finished.add(rule)

    def _callees_first(self) -> list[int]:
        order, seen = [], {0}
        path = [(0, iter(callees(self.bodies[0])))]
        while path:
            callee = next((rule for rule in path[-1][1] if rule not in seen), None)
            if callee is None:
                order.append(path.pop()[0])
            else:
                seen.add(callee)
                path.append((callee, iter(callees(self.bodies[callee]))))
        return order


def _is_trivial(body: Expression) -> bool:
    if isinstance(body, Count):
        return (body.max is None or body.max == 1) and body.min <= 1 and not children(body.body)
    return len(body.text) <= _SHORT_LITERAL if isinstance(body, Literal) else not children(body)


def _is_small(body: Expression) -> bool:
    return all(number < _MOST_INLINED_PARTS for number, _ in enumerate(walk(body)))


_START: Final = -1
_END: Final = -2


class _Graph:
    """Joins arcs that are in series or in parallel, and makes a rule of each state that is left.

    Removing any other state would copy arcs, which can make an expression exponentially long.
    """

    def __init__(self, rules: Ruleset) -> None:
        self._rules = rules
        self._onward: dict[int, dict[int, list[Expression]]] = {}
        self._sources: dict[int, set[int]] = {}

    def link(self, source: int, label: Expression, target: int) -> None:
        self._onward.setdefault(source, {}).setdefault(target, []).append(label)
        self._sources.setdefault(target, set()).add(source)

    def solve(self) -> Expression:
        pending = list(self._onward)
        while pending:
            pending += self._bypass(pending.pop())
        calls = {state: self._rules.reserve() for state in self._onward}
        for state, call in calls.items():
            loop = self._take_loop(state)
            ways = (
                concat(either(labels), calls.get(target, concat()))
                for target, labels in self._onward[state].items()
            )
            self._rules.bodies[call.rule] = concat(loop, either(ways))
        return calls[_START]

    def _bypass(self, state: int) -> list[int]:
        """Removes a state that has one way in and one way out, and returns its neighbours."""
        if state == _START or state not in self._onward:
            return []
        sources, targets = self._sources[state], self._onward[state]
        loops = state in targets
        if len(sources) - loops != 1 or len(targets) - loops != 1:
            return []
        loop = self._take_loop(state)
        [source], [(target, leaving)] = self._sources.pop(state), self._onward.pop(state).items()
        entering = self._onward[source].pop(state)
        self._sources[target].remove(state)
        label = concat(either(entering), loop, either(leaving))
        self.link(source, label if _is_small(label) else self._rules.add(label), target)
        return [source, target]

    def _take_loop(self, state: int) -> Expression:
        self._sources.get(state, set()).discard(state)
        return count(either(self._onward[state].pop(state, ())), 0, None)
