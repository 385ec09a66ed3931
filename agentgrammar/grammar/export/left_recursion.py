"""Rewrites rules so that none can reach itself without reading, which llama.cpp refuses.

That takes two steps. A repetition whose body may be empty repeats its non-empty matches instead.
Then the rules of each left-recursive cycle are solved as linear equations: `a ::= a x | b` becomes
`a ::= b x*`. Both need the *solid* form of an expression: the same texts, less the empty one.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator

from agentgrammar.grammar.cycles import components
from agentgrammar.grammar.export.expressions import (
    EMPTY,
    IMPOSSIBLE,
    Concat,
    Count,
    Either,
    Expression,
    RuleRef,
    callees,
    children,
    concat,
    count,
    either,
    rewritten,
)
from agentgrammar.grammar.export.ruleset import Ruleset

_Equation = dict[int | None, Expression]
"""What follows each rule of a cycle that a text may start with. Under `None`, all other texts."""


def remove_left_recursion(rules: Ruleset) -> None:
    _Rewriter(rules).run()


class _Rewriter:
    def __init__(self, rules: Ruleset) -> None:
        self._rules = rules
        self._bodies = rules.bodies
        self._live = rules.reachable()
        self._nullable: set[int] = set()
        self._readers: set[int] = set()  # the rules that match more than the empty text
        self._find(self._nullable, self._is_nullable)
        self._find(self._readers, self._reads)
        self._solid_rules: dict[int, RuleRef] = {}
        self._unwritten: list[int] = []

    def run(self) -> None:
        bodies = self._bodies
        first: list[list[int]] = [[] for _ in bodies]
        for rule in self._live:
            first[rule] = list(self._first_calls(bodies[rule]))
        cycles = [c for c in components(first) if len(c) > 1 or c[0] in first[c[0]]]
        for cycle in cycles:
            for rule in cycle:
                self._solid_rules[rule] = self._new_reader()
        for rule in self._live:
            bodies[rule] = rewritten(bodies[rule], self._with_solid_repeats)
        for cycle in cycles:
            self._solve(cycle)
        for rule in self._unwritten:
            bodies[self._solid_rules[rule].rule] = self._solid(bodies[rule])

    def _find(self, found: set[int], holds: Callable[[Expression], bool]) -> None:
        callers = defaultdict(set)
        for rule in self._live:
            for callee in callees(self._bodies[rule]):
                callers[callee].add(rule)
        pending = list(self._live)
        while pending:
            rule = pending.pop()
            if rule not in found and holds(self._bodies[rule]):
                found.add(rule)
                pending += callers[rule]

    def _is_nullable(self, expression: Expression) -> bool:
        match expression:
            case RuleRef(rule):
                return rule in self._nullable
            case Concat(parts):
                return all(map(self._is_nullable, parts))
            case Either(options):
                return any(map(self._is_nullable, options))
            case Count(body, least):
                return not least or self._is_nullable(body)
        return expression == EMPTY

    def _reads(self, expression: Expression) -> bool:
        match expression:
            case RuleRef(rule):
                return rule in self._readers
            case Concat() | Either() | Count():
                return any(map(self._reads, children(expression)))
        return expression != EMPTY

    def _first_calls(self, expression: Expression) -> Iterator[int]:
        if isinstance(expression, RuleRef):
            yield expression.rule
        for part in children(expression):
            yield from self._first_calls(part)
            if isinstance(expression, Concat) and not self._is_nullable(part):
                break

    def _with_solid_repeats(self, part: Expression) -> Expression:
        if isinstance(part, Count) and part.max != 1 and self._is_nullable(part.body):
            return count(self._solid(part.body), 0, part.max)
        return part

    def _solid(self, expression: Expression) -> Expression:
        if not self._is_nullable(expression):
            return expression
        match expression:
            case RuleRef(rule) if rule in self._readers:
                if rule not in self._solid_rules:
                    self._solid_rules[rule] = self._new_reader()
                    self._unwritten.append(rule)
                return self._solid_rules[rule]
            case Concat(parts):
                return either(concat(self._solid(p), *parts[n + 1 :]) for n, p in enumerate(parts))
            case Either(options):
                return either(map(self._solid, options))
            case Count(body, _, most):
                return count(self._solid(body), 1, most)
        return IMPOSSIBLE

    def _solve(self, cycle: list[int]) -> None:
        """Gaussian elimination. Afterwards a rule's solid form starts only with later ones."""
        members = {rule: rule for rule in cycle} | {self._solid_rules[r].rule: r for r in cycle}
        equations = {rule: self._split(self._bodies[rule], members) for rule in cycle}
        for rule in cycle:
            own = equations.pop(rule)
            loop = count(self._solid(own.pop(rule, IMPOSSIBLE)), 0, None)
            own = {head: self._named(concat(rest, loop)) for head, rest in own.items()}
            for other in equations.values():
                if (after := other.pop(rule, None)) is not None:
                    after = self._named(after)
                    _merge(other, {head: concat(rest, after) for head, rest in own.items()})
            solid = self._solid_rules[rule]
            self._bodies[solid.rule] = either(
                rest if head is None else concat(self._solid_rules[head], rest)
                for head, rest in own.items()
            )
            whole = solid if rule in self._readers else IMPOSSIBLE
            self._bodies[rule] = count(whole, int(rule not in self._nullable), 1)

    def _split(self, expression: Expression, members: dict[int, int]) -> _Equation:
        """The solid form of `expression`, by the member of a cycle that it starts with."""
        equation: _Equation = {}
        if not self._reads(expression):
            return equation
        if members.keys().isdisjoint(self._first_calls(expression)):
            return {None: self._solid(expression)}
        if isinstance(expression, RuleRef):
            return {members[expression.rule]: EMPTY}
        parts = children(expression)
        for number, part in enumerate(parts):
            after: Expression = EMPTY
            if isinstance(expression, Concat):
                after = concat(*parts[number + 1 :])
            elif isinstance(expression, Count):
                most = expression.max and expression.max - 1
                after = count(part, max(expression.min - 1, 0), most)
            starts = self._split(part, members)
            _merge(equation, {head: concat(rest, after) for head, rest in starts.items()})
            if isinstance(expression, Concat) and not self._is_nullable(part):
                break
        return equation

    def _named(self, expression: Expression) -> Expression:
        """As a rule, so that substituting it doesn't copy it."""
        call = self._rules.add(expression)
        if isinstance(call, RuleRef):
            if self._is_nullable(expression):
                self._nullable.add(call.rule)
            if self._reads(expression):
                self._readers.add(call.rule)
        return call

    def _new_reader(self) -> RuleRef:
        call = self._rules.reserve()
        self._readers.add(call.rule)
        return call


def _merge(equation: _Equation, more: _Equation) -> None:
    for head, rest in more.items():
        equation[head] = either([equation.get(head, IMPOSSIBLE), rest])
