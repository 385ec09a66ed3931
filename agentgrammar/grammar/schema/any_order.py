"""Build: an object whose members come in any order, with no declared key twice.

A state is the set of declared keys written so far. There are 2**n of those, so each is a `Rule`
that costs nothing until a parser reaches it. `members.py` explains what it is to break a shape.
"""

from collections.abc import Hashable, Iterator
from functools import partial
from typing import NamedTuple

from agentgrammar.grammar.nodes import NOTHING, Arc, Grammar, Network, Relaxed, Rule, Unenforced
from agentgrammar.grammar.schema.layout import Layout
from agentgrammar.grammar.schema.members import Members


def any_order_object(members: Members, layout: Layout, ordered: Grammar) -> Grammar:
    """`ordered` is the same object in declared order, which matches some text just if this does."""
    slots, extras = members.slots, members.extras
    if ordered is NOTHING or not slots or (len(slots) == 1 and not extras):
        return ordered
    # Never parsed: its digest stands for the whole object in the identity of each rule.
    listing: list[Arc] = [
        (0, (repr((members[2:], layout.braces)), *layout.comma, *layout.colon), 1)
    ]
    for slot in slots:
        listing.append((0, (slot.key, f"{slot.absent}"), 1))
        listing += [(0, (value, f"{breaks}"), 1) for value, breaks in slot.values]
    listing += [(0, (*extra.parts(layout), repr(extra[2:])), 1) for extra in extras]
    return _AnyOrder(members, layout, Network(listing)).grammar()


class _State(NamedTuple):
    written: int
    """A bit for each slot."""
    extras: int
    broken: int
    broken_for_now: int
    """By the value of the latest undeclared member, which another may yet replace."""


class _AnyOrder:
    def __init__(self, members: Members, layout: Layout, identity: Grammar) -> None:
        self._members = members
        self._layout = layout
        self._opening, self._closing = layout.braces
        self._identity = identity
        self._breakable = members.breakable()

    def grammar(self) -> Grammar:
        start = _State(0, 0, 0, 0)
        arcs: list[Arc] = [(0, (self._opening, *self._layout.pad), 2)]
        if self._can_close(start):
            arcs.append((2, (self._closing,), 1))
        if self._can_continue(start):
            arcs.append((2, (self._members_after(start),), 1))
        return Network(arcs, nullable=not self._opening and self._can_close(start))

    def _members_after(self, state: _State) -> Grammar:
        key = "any-order {:x} {} {:x} {:x}".format(*state)
        expand, outline = partial(self._expand, state), None if any(state) else self._outline
        return Rule(key, (self._identity,), expand, nullable=False, outline=outline)

    def _outline(self) -> Grammar:
        layout = self._layout
        arcs: list[Arc] = [
            (0, (key, *layout.colon, value, *layout.pad), 2)
            for key, value, _, _ in self._moves(_State(0, 0, 0, 0))
        ]
        arcs += [(2, layout.comma, 0), (2, (self._closing,), 1)]
        reason = "there are too many sets of keys to list, so one may be missing or repeated"
        return Relaxed(Network(arcs), [Unenforced("any_order", reason)])

    def _expand(self, state: _State) -> Grammar:
        """One more key. What follows each is a rule of its own, since only one will be reached."""
        arcs: list[Arc] = []
        prospects: dict[Hashable, tuple[bool, bool]] = {}
        for key, value, target, kind in self._moves(state):
            if kind not in prospects:
                prospects[kind] = self._can_close(target), self._can_continue(target)
            if any(prospects[kind]):
                rest = partial(self._after_key, value, target, *prospects[kind])
                name = "any-order value {:x} {} {:x} {:x}".format(*target)
                arcs.append(
                    (0, (key, Rule(name, (self._identity, value), rest, nullable=False)), 1)
                )
        return Network(arcs)

    def _after_key(
        self, value: Grammar, state: _State, can_close: bool, can_continue: bool
    ) -> Grammar:
        layout = self._layout
        arcs: list[Arc] = [(0, (*layout.colon, value, *layout.pad), 2)]
        if can_close:
            arcs.append((2, (self._closing,), 1))
        if can_continue:
            arcs.append((2, (*layout.comma, self._members_after(state)), 1))
        return Network(arcs)

    def _moves(self, state: _State) -> Iterator[tuple[str | Grammar, Grammar, _State, Hashable]]:
        """Moves of one *kind* lead to states that have the same prospects."""
        members = self._members
        written, extras, broken, broken_for_now = state
        for position, slot in enumerate(members.slots):
            if not written >> position & 1:
                role = (slot.absent, *(breaks for _, breaks in slot.values))
                for value, breaks in slot.values:
                    target = _State(
                        written | 1 << position, extras, broken | breaks, broken_for_now
                    )
                    yield slot.key, value, target, (role, breaks)
        count = 1 if members.max is None else extras + 1
        for extra in members.extras:
            target = _State(written, count, broken | extra.breaks, extra.breaks_if_last)
            yield extra.key, extra.value, target, target

    def _can_close(self, state: _State) -> bool:
        broken = state.broken | state.broken_for_now
        for position, slot in enumerate(self._members.slots):
            if not state.written >> position & 1:
                if slot.absent is None:
                    return False
                broken |= slot.absent
        return self._is_complete(broken, state.written.bit_count(), state.extras)

    def _is_complete(self, broken: int, declared: int, extras: int) -> bool:
        _, _, goal, low, high = self._members
        fits = high is None or declared + extras <= high
        return broken == goal and declared + min(extras, 1) >= low and fits

    def _can_continue(self, state: _State) -> bool:
        """Whether one or more further members can complete the object, tried in declared order."""
        members = self._members
        declared = state.written.bit_count()
        enough = max(members.min, 1) if members.max is None else members.max + 1
        ways = {(state.broken, 0)}  # what is broken, and how many slots were added
        for position, slot in enumerate(members.slots):
            if not state.written >> position & 1:
                onward = {
                    (broken | breaks, min(added + 1, enough))
                    for broken, added in ways
                    for _, breaks in slot.values
                }
                if slot.absent is not None:
                    onward.update([(broken | slot.absent, added) for broken, added in ways])
                later = self._breakable[position + 1]
                ways = {way for way in onward if way[0] | later == members.goal}
        return any(
            (
                added
                and self._is_complete(broken | state.broken_for_now, declared + added, state.extras)
            )
            or self._extras_complete(broken, declared + added, state.extras)
            for broken, added in ways
        )

    def _extras_complete(self, broken: int, declared: int, extras: int) -> bool:
        kinds = self._members.extras
        level, seen = {broken}, {broken}
        while level:
            extras += 1
            for before in level:
                if any(
                    self._is_complete(before | k.breaks_if_last, declared, extras) for k in kinds
                ):
                    return True
            level = {before | kind.breaks for before in level for kind in kinds} - seen
            seen |= level
        return False
