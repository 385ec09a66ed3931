"""Finds the branches of a `oneOf` that may overlap, without comparing every pair.

Long unions are nearly always of constants, or of objects that a constant property tells apart. A
case's *tags* are those constants, and two tagged cases of one type overlap only if they share one.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence

from agentgrammar.grammar.schema.cases import ArrayCase, Case, ObjectCase, Schema
from agentgrammar.grammar.schema.limits import Fuel

_Position = tuple[int, int]
"""A branch, and one of its cases."""


def rivals_of(branches: Sequence[tuple[Case, ...]], fuel: Fuel) -> Iterator[list[Case]]:
    """For each branch, the cases of the others that may share a value with it, in order."""
    key = _discriminator([case for branch in branches for case in branch], fuel)
    tags = [[_tags(case, key) for case in branch] for branch in branches]
    by_type: defaultdict[type, list[_Position]] = defaultdict(list)
    by_tag: defaultdict[tuple[type, Hashable], list[_Position]] = defaultdict(list)
    for i, branch in enumerate(branches):
        for j, case in enumerate(branch):
            by_type[type(case)].append((i, j))
            for tag in tags[i][j] or [None]:
                by_tag[type(case), tag].append((i, j))

    for own, branch in enumerate(branches):
        found: list[_Position] = []
        for case, own_tags in zip(branch, tags[own], strict=True):
            if own_tags is None:
                found += by_type[type(case)]
            else:
                found += (other for tag in (None, *own_tags) for other in by_tag[type(case), tag])
        fuel.spend(4 + len(found) // 2)
        yield [branches[i][j] for i, j in sorted(set(found)) if i != own]


def _discriminator(cases: list[Case], fuel: Fuel) -> str | None:
    """The required key that takes the most different constants."""
    seen: set[tuple[str, Hashable]] = set()
    for case in cases:
        if isinstance(case, ObjectCase):
            fuel.spend(2 * len(case.required))
            for key in case.required:
                seen.update((key, tag) for tag in _constants(case.properties.get(key)) or ())
    counts = Counter(key for key, _ in seen)
    return max(sorted(counts), key=counts.__getitem__, default=None)


def _tags(case: Case, key: str | None) -> frozenset[Hashable] | None:
    if isinstance(case, ObjectCase):
        return _constants(case.properties.get(key)) if key in case.required else None
    return None if isinstance(case, ArrayCase) else case.values


def _constants(schema: Schema | None) -> frozenset[Hashable] | None:
    if schema is None or not schema.is_flat or len(schema.cases) != 1:
        return None
    return _tags(schema.cases[0], None)
