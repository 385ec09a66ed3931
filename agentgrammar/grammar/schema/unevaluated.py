"""Normalises `unevaluatedProperties` and `unevaluatedItems`.

Which members count as evaluated depends on which branches a value fits. So a schema is split into
*outcomes*: a condition on the value, with what is evaluated when it holds. Outcomes may overlap,
because to count fewer members as evaluated only ever allows less.
"""

from typing import TYPE_CHECKING, NamedTuple

from agentgrammar.grammar.automaton import Automaton
from agentgrammar.grammar.schema.algebra import Cases
from agentgrammar.grammar.schema.cases import (
    ANY,
    NEVER,
    ArrayCase,
    Gap,
    KeyRule,
    ObjectCase,
    Schema,
)
from agentgrammar.grammar.schema.keywords import REFERENCES, Keywords

if TYPE_CHECKING:
    from agentgrammar.grammar.schema.normalise import Normaliser


class _Evaluated(NamedTuple):
    keys: frozenset[str] = frozenset()
    patterns: frozenset[Automaton] = frozenset()
    all_keys: bool = False
    prefix: int = 0
    contained: tuple[Schema, ...] = ()
    all_items: bool = False

    def joined(self, other: "_Evaluated") -> "_Evaluated":
        return _Evaluated(
            self.keys | other.keys,
            self.patterns | other.patterns,
            self.all_keys or other.all_keys,
            max(self.prefix, other.prefix),
            self.contained + other.contained,
            self.all_items or other.all_items,
        )


_Outcome = tuple[Schema, _Evaluated]
_NOTHING_EVALUATED: _Outcome = (ANY, _Evaluated())


def restrict_unevaluated(cases: Cases, keywords: Keywords, normaliser: "Normaliser") -> Cases:
    """Applies the two keywords to `cases`, which are what the rest of the subschema allows."""
    algebra = normaliser.algebra
    on_keys, on_items = (
        keywords.schema("unevaluatedProperties"),
        keywords.schema("unevaluatedItems"),
    )
    objects = tuple(case for case in cases if isinstance(case, ObjectCase) and on_keys is not ANY)
    arrays = tuple(case for case in cases if isinstance(case, ArrayCase) and on_items is not ANY)
    affected = set(map(id, objects + arrays))
    result = tuple(case for case in cases if id(case) not in affected)
    if not affected:
        return result
    annotator = _Annotator(normaliser)
    for condition, seen in annotator.outcomes(keywords):
        rest_of_object, rest_of_array = ObjectCase({}), ArrayCase()
        if annotator.gaps:  # an unknown schema may evaluate any member
            gaps = tuple(annotator.gaps)
            rest_of_object, rest_of_array = ObjectCase({}, gaps=gaps), ArrayCase(gaps=gaps)
        else:
            if not seen.all_keys:
                patterns = sorted(seen.patterns, key=lambda pattern: pattern.digest)
                rule = KeyRule(tuple((pattern, ANY) for pattern in patterns), on_keys)
                rest_of_object = ObjectCase(dict.fromkeys(sorted(seen.keys), ANY), rules=(rule,))
            if not seen.all_items:
                rest = algebra.any_of(on_items, *seen.contained)
                rest_of_array = ArrayCase((ANY,) * seen.prefix, rest)
        met = algebra.intersect(objects + arrays, condition.cases)
        result += algebra.intersect(met, (rest_of_object, rest_of_array))
    return result


class _Annotator:
    def __init__(self, normaliser: "Normaliser") -> None:
        self._normaliser = normaliser
        self._algebra = normaliser.algebra
        self.gaps: list[Gap] = []

    def outcomes(self, keywords: Keywords) -> list[_Outcome]:
        """The outcomes for a value that is known to fit `keywords`."""
        outcomes = [(ANY, self._own(keywords))]
        for choices in self._choices(keywords):
            self._normaliser.fuel.spend(16 * len(outcomes) * len(choices))
            combined = (
                (self._algebra.all_of(condition, further), seen.joined(more))
                for condition, seen in outcomes
                for further, more in choices
            )
            outcomes = [outcome for outcome in dict.fromkeys(combined) if outcome[0].cases]
        return outcomes

    def _choices(self, keywords: Keywords) -> list[list[_Outcome]]:
        """For each subschema that applies in place, the ways in which it can turn out."""
        present = keywords.present
        certain = [self._normaliser.referent(keywords, name) for name in present & REFERENCES]
        certain += keywords.schemas("allOf") if "allOf" in present else ()
        choices = [self._within(schema) for schema in certain]
        for branch in keywords.schemas("anyOf") if "anyOf" in present else ():
            choices.append([*self._if_fits(branch, branch), _NOTHING_EVALUATED])
        if "oneOf" in present:
            branches = keywords.schemas("oneOf")
            choices.append([way for branch in branches for way in self._if_fits(branch, branch)])
        if "if" in present:
            condition = keywords.schema("if")
            choices.append([*self._if_fits(condition, condition), _NOTHING_EVALUATED])
            choices.append(
                self._if_fits(condition, keywords.schema("then"))
                + self._if_fits(self._algebra.negate(condition), keywords.schema("else"))
            )
        for key, dependent in self._normaliser.dependencies(keywords):
            if isinstance(dependent, Schema):
                has_key = Schema((ObjectCase({}, (key,)),))
                choices.append([*self._if_fits(has_key, dependent), _NOTHING_EVALUATED])
        return choices

    def _if_fits(self, condition: Schema, schema: Schema) -> list[_Outcome]:
        ways = self._within(schema)
        return [(self._algebra.all_of(condition, further), seen) for further, seen in ways]

    def _within(self, schema: Schema) -> list[_Outcome]:
        if schema is NEVER or not schema.cases:
            return []
        keywords = self._normaliser.sources.get(schema)
        if keywords is None:  # a bare type, or another document
            self.gaps += schema.cases[0].gaps
            return [_NOTHING_EVALUATED]
        nested = _Evaluated(
            all_keys="unevaluatedProperties" in keywords.present,
            all_items="unevaluatedItems" in keywords.present,
        )
        return [(condition, seen.joined(nested)) for condition, seen in self.outcomes(keywords)]

    def _own(self, keywords: Keywords) -> _Evaluated:
        raw, present = keywords.raw, keywords.present
        self._normaliser.fuel.spend(16)
        patterns: list[tuple[Automaton, Schema]] = []
        if "patternProperties" in present:
            patterns, gaps = self._normaliser.assertions.key_patterns(keywords)
            self.gaps += gaps
        is_tuple = isinstance(raw.get("items"), list | tuple)
        listing = "prefixItems" if "prefixItems" in present else "items" if is_tuple else None
        # Only since 2020-12 does `contains` evaluate the items that it matches.
        counts = "contains" in present and keywords.scope.draft >= 2020
        return _Evaluated(
            frozenset(keywords.mapping("properties") if "properties" in present else ()),
            frozenset(pattern for pattern, _ in patterns),
            "additionalProperties" in present,
            len(keywords.sequence(listing)) if listing else 0,
            (keywords.schema("contains"),) if counts else (),
            ("additionalItems" if is_tuple else "items") in present,
        )
