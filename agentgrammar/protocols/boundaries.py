"""Where each part of a turn starts and stops, and whether that can always be told.

At every point, the parts that may come next must start differently, and at most one of them may be
free text. Free text then stops short of the markers that follow it. It also excludes those of its
*rivals*, which are its alternatives and the optional parts before it.
"""

from dataclasses import dataclass
from itertools import combinations
from typing import Final, assert_never

from agentgrammar.errors import UserError
from agentgrammar.protocols.contents import AnyText, Content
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
    can_skip,
    children,
)

Starts = tuple[str, ...] | None
"""The markers that a part starts with, or `None` for free text."""


@dataclass(frozen=True, slots=True)
class _Opening:
    field: str
    starts: Starts
    is_bare: bool = False
    """Whether it is a value with no marker before it."""


_Openings = tuple[_Opening, ...]


_THINKING: Final = ("<think>",)
_CALLS: Final = ("<a tool call>",)
_UNKNOWN_ANSWER: Final = ("<the answer>",)


def free_text_excludes(root: Group, answer: Content | None) -> dict[Part, tuple[str, ...]]:
    """What each free text can't hold, beside the dialect's markers. Refuses an ambiguous `root`.

    With no `answer`, that part is taken to be unlike any other.
    """
    return _Boundaries(root, answer).excludes


class _Boundaries:
    def __init__(self, root: Group, answer: Content | None) -> None:
        self._answer = answer
        self.excludes: dict[Part, tuple[str, ...]] = {}
        self._visit(root, (), ())

    def _visit(self, part: Part, follow: _Openings, rivals: _Openings) -> None:
        self._compare(self._next(part, follow))
        match part:
            case Tagged(end=end):
                inside = ((_Opening(part.field, (end,)),), ()) if end else (follow, rivals)
                self._visit(part.body, *inside)
            case Group():
                fields, follows = children(part), [follow]
                for later in reversed(fields[1:]):
                    follows.append(self._next(later, follows[-1]))
                for field in fields:
                    self._visit(field, follows.pop(), rivals)
                    if can_skip(field) or isinstance(field, Calls | Many):
                        rivals += self._first(field)
            case Either():
                if part.optional + sum(map(can_skip, part.options)) > 1:
                    raise UserError(f"{part.field!r} has several ways to be left out")
                for option in part.options:
                    others = (self._first(other) for other in part.options if other is not option)
                    self._visit(option, follow, sum(others, rivals))
            case Many():
                if can_skip(part.item):
                    raise UserError(f"the items of {part.field!r} may be empty")
                again = () if part.max == 1 else self._first(part.item)
                self._visit(part.item, again + follow, rivals)
            case Calls() if part.max != part.min:
                self._compare(self._first(part) + follow)
            case _ if isinstance(content := self._content(part), AnyText):
                openings = (one for one in follow + rivals if one.starts not in (_THINKING, _CALLS))
                self.excludes[part] = tuple(s for one in openings for s in one.starts or () if s)
            case _ if content and content.is_open_ended:
                if bare := [opening.field for opening in follow if opening.is_bare]:
                    raise _ambiguity(part.field, bare[0], "nothing marks where one ends")

    def _next(self, part: Part, follow: _Openings) -> _Openings:
        """What may be written where `part` starts."""
        return self._first(part) + (follow if self._may_be_empty(part) else ())

    def _first(self, part: Part) -> _Openings:
        match part:
            case Thinking() | Calls():
                return (_Opening(part.field, _CALLS if isinstance(part, Calls) else _THINKING),)
            case Prose() | Section() | Output():
                if content := self._content(part):
                    return (_Opening(part.field, content.openers, is_bare=True),)
                return (_Opening(part.field, _UNKNOWN_ANSWER),)
            case Tagged(begin=""):
                return self._next(part.body, (_Opening(part.field, (part.end,)),) * bool(part.end))
            case Tagged():
                return (_Opening(part.field, (part.begin,)),)
            case Group():
                first: _Openings = ()
                for field in reversed(children(part)):
                    first = self._next(field, first)
                return first
            case Either() | Many():
                return sum(map(self._first, children(part)), ())
        assert_never(part)

    def _may_be_empty(self, part: Part) -> bool:
        match part:
            case Tagged():
                return not part.begin and not part.end and self._may_be_empty(part.body)
            case Group():
                return all(map(self._may_be_empty, children(part)))
            case Either() | Many():
                return can_skip(part) or any(map(self._may_be_empty, children(part)))
        return can_skip(part) or isinstance(self._content(part), AnyText)

    def _content(self, part: Part) -> Content | None:
        if isinstance(part, Section):
            return part.content
        if isinstance(part, Output):
            return self._answer
        return AnyText(None) if isinstance(part, Prose) else None

    def _compare(self, openings: _Openings) -> None:
        for a, b in combinations(openings, 2):
            if reason := _clash(a.starts, b.starts):
                raise _ambiguity(a.field, b.field, reason)


def _ambiguity(first: str, second: str, reason: str) -> UserError:
    names = f"two parts of {first!r}" if first == second else f"{first!r} and {second!r}"
    return UserError(f"{names} can't be told apart, since {reason}; give each a Tag of its own")


def _clash(first: Starts, second: Starts) -> str | None:
    if first is None and second is None:
        return "both are free text"
    if first == second in (_CALLS, _UNKNOWN_ANSWER):
        return "both are tool calls" if first == _CALLS else "both are the answer"
    if "" in (first or ()) or "" in (second or ()):
        return "one may start with anything"
    for a in first or ():
        for b in second or ():
            if a.startswith(b) or b.startswith(a):
                return f"both may start with {min(a, b, key=len)!r}"
    return None
