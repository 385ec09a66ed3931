"""Tags and TagDispatch: structure embedded in free text."""

import reprlib
from collections.abc import Iterable

from agentgrammar.errors import GrammarError, LimitError
from agentgrammar.grammar.builders import as_grammar
from agentgrammar.grammar.checks import check_bounds, checked_markers, checked_text
from agentgrammar.grammar.nodes import (
    EMPTY,
    HAS_OPEN_TEXT,
    NOTHING,
    Dispatch,
    Grammar,
    Labelled,
    OneOf,
    Repeat,
    Sequence,
    Tag,
    Text,
)

MAX_TEXT_DEPTH = 100
"""How deep free text may lie under its tag."""


def tag(begin: str, content: Grammar | str, end: str) -> Grammar:
    """`begin`, then `content`, then `end`. Free text in `content` ends at the first `end`.

    Where `begin` or `end` spells one of the model's control tokens, it matches that token.
    """
    begin = checked_text(begin, "a tag's begin")
    end = checked_text(end, "a tag's end")
    body = as_grammar(content)
    if body is NOTHING:
        return NOTHING
    if not begin and not end and body == EMPTY:
        raise GrammarError("tag('', '', '') is empty: give it a begin, some content or an end")
    if end and body.traits & HAS_OPEN_TEXT:
        body = _Enclosure(end).close(body, last=True, depth=0)
    return Tag(begin, body, end)


def dispatch(
    tags: Iterable[Grammar],
    *,
    triggers: Iterable[str] | None = None,
    min_tags: int = 0,
    max_tags: int | None = None,
    excludes: Iterable[str] = (),
) -> Grammar:
    """Free text in which a trigger commits to one of its tags, and then free text again.

    A trigger's tags are those whose `begin` starts with it. By default each `begin` is its own
    trigger. Give the shared prefix, such as `"<function="`, to rule out unknown names as well.
    """
    checked = _checked_tags(tags)
    check_bounds(min_tags, max_tags, "min_tags", "max_tags")
    if triggers is None:
        prefixes = tuple(tag.begin for tag in checked)
    else:
        prefixes = tuple(checked_markers(triggers, "triggers"))
        _check_triggers(checked, prefixes)
    text = Text(checked_markers(excludes, "excludes"))
    return Dispatch(checked, prefixes, text, min_tags, max_tags)


def _checked_tags(tags: Iterable[Grammar]) -> tuple[Tag, ...]:
    if not isinstance(tags, Iterable):
        raise GrammarError("dispatch() takes a list of tags")
    checked: list[Tag] = []
    positions: dict[str, int] = {}
    for position, tag in enumerate(tags):
        if not isinstance(tag, Tag):
            raise GrammarError(f"tags[{position}] is {reprlib.repr(tag)}; build it with tag()")
        if not tag.begin:
            raise GrammarError(
                f"{_describe(position, tag)} has an empty begin, so nothing can trigger it"
            )
        first = positions.setdefault(tag.begin, position)
        if first != position:
            raise GrammarError(
                f"{_describe(first, checked[first])} and {_describe(position, tag)} can't be told "
                "apart by their begin; make them one tag whose content is one_of() the two"
            )
        checked.append(tag)
    if not checked:
        raise GrammarError("dispatch() needs at least one tag; text() is free text alone")
    return tuple(checked)


def _check_triggers(tags: tuple[Tag, ...], triggers: tuple[str, ...]) -> None:
    orphans = [
        _describe(position, tag)
        for position, tag in enumerate(tags)
        if not tag.begin.startswith(triggers)
    ]
    if orphans:
        raise GrammarError(
            f"no trigger for {', '.join(orphans)}: a begin must start with one of {list(triggers)}"
        )
    for trigger in triggers:
        if not any(tag.begin.startswith(trigger) for tag in tags):
            raise GrammarError(
                f"the trigger {trigger!r} starts no tag; to forbid it, list it in excludes"
            )


def _describe(position: int, tag: Tag) -> str:
    return f"tags[{position}] ({tag.begin!r} ... {tag.end!r})"


class _Enclosure:
    """Rewrites a tag's content so that its free text stops short of the tag's end."""

    def __init__(self, end: str) -> None:
        self._end = end
        self._done: dict[tuple[int, bool], Grammar] = {}

    def close(self, node: Grammar, *, last: bool, depth: int) -> Grammar:
        """`last` says that the tag's end comes right after `node`."""
        if not node.traits & HAS_OPEN_TEXT:
            return node
        if depth > MAX_TEXT_DEPTH:
            raise LimitError(f"free text lies deeper than MAX_TEXT_DEPTH ({MAX_TEXT_DEPTH})")
        key = (id(node), last)
        if key not in self._done:
            self._done[key] = self._rebuild(node, last, depth + 1)
        return self._done[key]

    def _rebuild(self, node: Grammar, last: bool, depth: int) -> Grammar:
        def close(child: Grammar, last: bool = last) -> Grammar:
            return self.close(child, last=last, depth=depth)

        match node:
            case Text():
                return self._close_text(node, last)
            case Dispatch():
                text = self._close_text(node.text, last)
                bounds = (node.min_tags, node.max_tags)
                return Dispatch(node.tags, node.triggers, text, *bounds, node.label)
            case Sequence(children=(*front, final)):
                return Sequence((*(close(part, last=False) for part in front), close(final)))
            case OneOf():
                return OneOf(tuple(map(close, node.children)))
            case Repeat():
                return Repeat(close(node.body, last and node.max == 1), node.min, node.max)
            case Labelled():
                return Labelled(node.label, close(node.body))
            case Tag():
                return Tag(node.begin, close(node.content), node.end)
        return node

    def _close_text(self, text: Text, last: bool) -> Text:
        if last and text.until is None:
            return Text(text.excludes, self._end, text.max_tokens)
        return Text((*text.excludes, self._end), text.until, text.max_tokens)
