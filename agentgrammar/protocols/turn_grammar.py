"""Builds the one grammar that decides what the model may write in a turn.

Every part is labelled, so the spans of a turn form a tree that mirrors the protocol. What a run
demands of a turn, such as an answer, is met by leaving out each way to write it that falls short.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Final, assert_never

from agentgrammar.errors import UserError
from agentgrammar.grammar import Grammar, one_of, repeat, sequence, tag
from agentgrammar.grammar.nodes import EMPTY, NOTHING, Labelled, Marker, Text
from agentgrammar.protocols.acts import ANSWER, CALL, IDLE, Acts, acts_of, left_after
from agentgrammar.protocols.calls import DialectSyntax
from agentgrammar.protocols.contents import AnyText, Content, Pattern
from agentgrammar.protocols.parts import (
    Calls,
    Either,
    Group,
    Many,
    Output,
    Part,
    Prose,
    Section,
    Tagged,
    Thinking,
    children,
    holds,
)

_NEWLINE: Final = repeat("\n", max=1)


@dataclass(frozen=True, slots=True)
class Materials:
    """What a turn's grammar is made from."""

    syntax: DialectSyntax
    labels: Mapping[Part, str]
    contents: Mapping[Part, Content]
    """Those of each section and of the answer, with this turn's `Choices`."""
    max_calls: int
    thinking_tokens: int | None
    needs_words: bool = False
    """Rules out a blank `str` answer, which tempts a model that has answered in its thinking."""

    def thoughts(self, part: Thinking) -> Grammar:
        budgets = (limit for limit in (part.max_tokens, self.thinking_tokens) if limit is not None)
        return Labelled(self.labels[part], Text(max_tokens=min(budgets, default=None)))


@dataclass(frozen=True, slots=True)
class _Place:
    acts: Acts
    """What writing the part must amount to."""
    last: bool = True
    """Whether nothing follows it in the turn."""
    in_message: bool = False
    """Whether it is inside a section, which the dialect has framed as a whole."""
    enclosed: bool = False
    """Whether a closing tag ends it, so that the dialect's markers mean nothing in it."""


def protocol_grammar(
    root: Group, excludes: Mapping[Part, tuple[str, ...]], materials: Materials, acts: Acts
) -> Grammar:
    """The turns that amount to one of `acts`, or `NOTHING`. `excludes` are for each free text."""
    syntax, leading = materials.syntax, _leading_thinking(root)
    body = _Builder(excludes, materials, leading).build(root, _Place(acts))
    return sequence(EMPTY if leading else syntax.no_thinking(), body, syntax.end())


def _leading_thinking(part: Part) -> Thinking | None:
    """The thinking that a turn opens with, if need be inside the prompt's opening marker."""
    if isinstance(part, Group) or (isinstance(part, Either) and _is_only_thinking(part)):
        return next(map(_leading_thinking, children(part)), None)
    return part if isinstance(part, Thinking) else None


def _is_only_thinking(part: Either) -> bool:
    return len(part.options) == 1 and isinstance(part.options[0], Thinking)


class _Builder:
    def __init__(
        self,
        excludes: Mapping[Part, tuple[str, ...]],
        materials: Materials,
        leading: Thinking | None,
    ) -> None:
        self._excludes = excludes
        self._materials = materials
        self._syntax = materials.syntax
        self._leading = leading
        self._rests: dict[tuple[tuple[Part, ...], _Place], Grammar] = {}

    def build(self, part: Part, place: _Place) -> Grammar:
        if not place.acts & acts_of(part):
            return NOTHING
        match part:
            case Thinking():
                first = part is self._leading
                thinking = self._syntax.thinking(self._materials.thoughts(part), first=first)
                return thinking if first else sequence(self._syntax.gap, thinking)
            case Prose() | Section() | Output():
                return self._framed(part, self._value(part, place), place)
            case Calls():
                return self._labelled(part, self._calls(part, place))
            case Tagged():
                return self._tagged(part, place)
            case Group():
                return self._labelled(part, self._rest(children(part), place))
            case Either():
                options = [self.build(option, place) for option in part.options]
                if part.optional and IDLE in place.acts:
                    skips_thinking = part.options[0] is self._leading
                    options.append(self._syntax.no_thinking() if skips_thinking else EMPTY)
                return self._labelled(part, one_of(*options))
            case Many():
                return self._labelled(part, self._many(part, place))
        assert_never(part)

    def _labelled(self, part: Part, body: Grammar) -> Grammar:
        return NOTHING if body is NOTHING else Labelled(self._materials.labels[part], body)

    def _framed(self, part: Part, body: Grammar, place: _Place) -> Grammar:
        if place.in_message:
            return body
        frame = self._syntax.answer if holds(part, Output) else self._syntax.section
        return frame(body, last=place.last)

    def _value(self, part: Prose | Section | Output, place: _Place) -> Grammar:
        content = AnyText(None) if isinstance(part, Prose) else self._materials.contents[part]
        if isinstance(content, AnyText):
            excludes, budget = self._excludes[part], content.max_tokens
            if place.enclosed:
                return self._labelled(part, Text(excludes, max_tokens=budget))
            if self._leading:
                excludes += self._syntax.thinking_markers
            if self._materials.needs_words and isinstance(part, Output) and budget is None:
                return self._labelled(part, self._syntax.words(excludes))
            return self._labelled(part, self._syntax.text(excludes, max_tokens=budget))
        value = self._labelled(part, content.grammar)
        if place.enclosed:  # a pattern may match newlines itself
            return value if isinstance(content, Pattern) else sequence(_NEWLINE, value, _NEWLINE)
        return sequence(self._syntax.gap, value)

    def _calls(self, part: Calls, place: _Place) -> Grammar:
        room = self._materials.max_calls if CALL in place.acts else 0
        if room and self._syntax.calls(part.min, None) is NOTHING:
            raise UserError(
                f"the protocol's {part.field!r} needs {part.min} calls, and this model's dialect "
                "has one call a turn"
            )
        least = part.min if IDLE in place.acts else max(part.min, 1)
        return self._syntax.calls(least, min(room, part.max or room), last=place.last)

    def _tagged(self, part: Tagged, place: _Place) -> Grammar:
        syntax = self._syntax
        if holds(part, Calls) or holds(part, Thinking):  # these can't go inside a message
            body = self.build(part.body, replace(place, last=place.last and not part.end))
            begin = syntax.section(Marker(part.begin)) if part.begin else EMPTY
            end = syntax.section(Marker(part.end), last=place.last) if part.end else EMPTY
            return sequence(syntax.gap, self._labelled(part, sequence(begin, body, end)))
        enclosed = place.enclosed or bool(part.end)
        body = self.build(part.body, replace(place, in_message=True, enclosed=enclosed))
        if isinstance(part.body, Group | Many) and part.end:
            body = sequence(body, _NEWLINE)
        tagged = self._labelled(part, tag(part.begin, body, part.end))
        return self._framed(part, sequence(syntax.gap, tagged), place)

    def _rest(self, fields: tuple[Part, ...], place: _Place) -> Grammar:
        if not fields:
            return EMPTY if IDLE in place.acts else NOTHING
        if (fields, place) not in self._rests:
            options = []
            for act in (IDLE, CALL, ANSWER):
                if act in acts_of(fields[0]):
                    rest = self._rest(fields[1:], replace(place, acts=left_after(act, place.acts)))
                    options.append(self._before(fields[0], replace(place, acts=Acts([act])), rest))
            self._rests[fields, place] = one_of(NOTHING, *options)
        return self._rests[fields, place]

    def _before(self, part: Part, place: _Place, rest: Grammar) -> Grammar:
        """`part` and then `rest`. Some dialects write `part` otherwise if `rest` is left out."""
        if rest is NOTHING:
            return NOTHING
        if rest == EMPTY:
            return self.build(part, place)
        followed = self.build(part, replace(place, last=False))
        alone = self.build(part, place) if place.last and rest.nullable else followed
        return one_of(sequence(followed, rest), NOTHING if alone == followed else alone)

    def _many(self, part: Many, place: _Place) -> Grammar:
        least, most = part.min, part.max
        idle = self.build(part.item, replace(place, acts=Acts([IDLE]), last=False))
        if idle is NOTHING:  # each item spends a call
            most = min(most or self._materials.max_calls, self._materials.max_calls)
        if IDLE in place.acts:
            return self._repeated(part.item, place, least, most)
        calling, free = replace(place, acts=Acts([CALL])), replace(place, acts=Acts([IDLE, CALL]))
        # By the number of items that come before the first call.
        counts = range(1 if idle is NOTHING else most or max(least, 1))
        options = []
        for count in counts:
            unbounded = most is None and count == counts[-1]
            room = None if most is None else most - count - 1
            rest = self._repeated(part.item, free, max(least - count - 1, 0), room)
            before = repeat(idle, count, None if unbounded else count)
            options.append(sequence(before, self._before(part.item, calling, rest)))
        return one_of(*options)

    def _repeated(self, item: Part, place: _Place, least: int, most: int | None) -> Grammar:
        if most is not None and most < max(least, 1):
            return EMPTY if most == least else NOTHING
        followed, final = self.build(item, replace(place, last=False)), self.build(item, place)
        if followed == final:
            return repeat(followed, least, most)
        some = sequence(repeat(followed, max(least - 1, 0), most and most - 1), final)
        return some if least else one_of(some, EMPTY)
