"""Rewrites that take the anchors and the length checks out of a pattern's edges.

Nearly every assertion that people write stands at the start or the end of an alternative. Without
them an expression determinises many times faster, and can be cut into several leaves.
"""

from math import inf

from agentgrammar.grammar.regular.expressions import (
    ANYTHING,
    ASSERTS,
    END,
    NO_TEXT,
    START,
    Assertion,
    Concat,
    Either,
    Expression,
    Loop,
    concat,
    either,
    loop,
)


def whole_text(expression: Expression, *, search: bool) -> Expression:
    """The expression of all the texts that `expression` matches: somewhere, if `search`."""
    if search or expression.holds & ASSERTS:
        padding = ANYTHING if search else NO_TEXT
        return _extend(_extend(expression, START, padding), END, padding)
    return expression


def _extend(node: Expression, anchor: Expression, padding: Expression) -> Expression:
    """Makes `node` reach the edge of the text where `anchor` holds, by `padding` if need be."""
    if node is anchor:
        return NO_TEXT
    if isinstance(node, Either) and node.holds & ASSERTS:
        return either([_extend(option, anchor, padding) for option in node.options])
    step = 1 if anchor is START else -1
    inward = parts_of(node)[::step]
    if padding is ANYTHING:
        # Beside `.*`, any repetition past the required ones is already matched.
        optional = 0
        while optional < len(inward) and _is_optional(inward[optional]):
            optional += 1
        del inward[:optional]
        if inward and isinstance(edge := inward[0], Loop):
            inward[0] = loop(edge.body, edge.min, edge.min)
    if inward and (inward[0] is anchor or isinstance(inward[0], Either)) and inward[0] is not node:
        inward[0] = _extend(inward[0], anchor, padding)
    else:
        inward.insert(0, padding)
    return concat(inward[::step])


def _is_optional(node: Expression) -> bool:
    return isinstance(node, Loop) and not node.min


def parts_of(node: Expression) -> list[Expression]:
    return node.parts if isinstance(node, Concat) else [node]


def leading_lookaheads(expression: Expression) -> tuple[list[tuple[Expression, bool]], Expression]:
    """What the whole text must match, or must not, by the lookaheads at the start; and the rest."""
    conditions = []
    parts = parts_of(expression)
    for index, part in enumerate(parts):
        if isinstance(part, Assertion) and not part.behind:
            *front, last = parts_of(part.context)
            condition = _extend(concat(front), END, last) if last is ANYTHING else part.context
            conditions.append((_extend(condition, START, NO_TEXT), not part.negated))
        elif part is not START:
            return conditions, concat(parts[index:])
    return conditions, NO_TEXT


def split_before_assertions(expression: Expression) -> tuple[Expression, Expression]:
    """A head that holds no assertion, and a tail whose assertions don't look back into it."""
    parts = parts_of(expression)
    cut = next(index for index, part in enumerate(parts) if part.holds & ASSERTS)
    reach = max(map(_reach, parts[cut:]))
    while cut and reach > 0:
        cut -= 1
        reach -= parts[cut].shortest
    return concat(parts[:cut]), concat(parts[cut:])


def _reach(node: Expression) -> float:
    """At most how many code points before its own start the assertions in `node` look at."""
    match node:
        case _ if not node.holds & ASSERTS:
            return 0
        case Assertion() if node.behind:
            seen = concat(parts_of(node.context)[1:])  # all but the `.*` in front
            return max(seen.longest, 1) + _reach(seen)
        case Assertion():
            return _reach(node.context)
        case Loop():
            return _reach(node.body)
    return max(map(_reach, node.options if isinstance(node, Either) else parts_of(node)))


def hoist_length_checks(expression: Expression) -> tuple[Expression, int, float]:
    """Turns the count in a leading `(?=.{1,253}$)` into bounds on the length of the whole text."""
    low, high = 0, inf
    parts = list(parts_of(expression))
    for index, part in enumerate(parts):
        if not isinstance(part, Assertion):
            break
        if part.behind or part.negated:
            continue
        checked = [piece for piece in parts_of(part.context) if piece is not START]
        match checked:
            case [Loop() as run, *rest] if run.body.shortest == run.body.longest == 1:
                if rest == [END, ANYTHING]:
                    low, high = max(low, run.min), min(high, run.longest)
                    parts[index] = Assertion(loop(run.body, 0, None), behind=False)
    return concat(parts), low, high
