"""The grammar of what may follow a budgeted text, for the request that takes a turn up again.

A protocol may reach one label in several ways, such as in each round of a list. So the output
before the text is matched against the grammar, down the branches that hold the label, and each way
that arrives there adds what is left of it.
"""

from functools import cache

from agentgrammar.engine.spans import SpanReader, UnexpectedText
from agentgrammar.grammar import Grammar, one_of, repeat, sequence
from agentgrammar.grammar.nodes import (
    EMPTY,
    NOTHING,
    Labelled,
    Marker,
    OneOf,
    Relaxed,
    Repeat,
    Sequence,
    Tag,
    Text,
)
from agentgrammar.grammar.spans import token_budgets

_Ways = tuple[set[int], list[Grammar]]
"""Where a node can end within the output, and what is left of it after the text."""


def remainder(grammar: Grammar, label: str, before: bytes) -> Grammar:
    """What may follow the text `label` that starts after `before`, or `NOTHING` if none does."""

    @cache
    def follow(node: Grammar, start: int) -> _Ways:
        if label not in token_budgets(node):
            return _ends(node, before, start), []
        match node:
            case Labelled(body=Text()):
                return _ends(node, before, start), [EMPTY] if start == len(before) else []
            case Labelled() | Relaxed() | Sequence():
                return follow_parts(node.children, start)
            case Tag():
                return follow_parts((Marker(node.begin), node.content, Marker(node.end)), start)
            case OneOf():
                return _merged([follow(option, start) for option in node.children])
            case Repeat():
                return follow_rounds(node, start)
        return _ends(node, before, start), []

    def follow_parts(parts: tuple[Grammar, ...], start: int) -> _Ways:
        places, rests = {start}, []
        for number, part in enumerate(parts):
            places, inside = _merged([follow(part, place) for place in places])
            rests += [sequence(rest, *parts[number + 1 :]) for rest in inside]
        return places, rests

    def follow_rounds(node: Repeat, start: int) -> _Ways:
        least = 0 if node.body.nullable else node.min
        places, rounds, rests = {start}, 0, []
        ends = set() if least else {start}
        while places and rounds != node.max:
            rounds += 1
            later = repeat(node.body, max(least - rounds, 0), node.max and node.max - rounds)
            ways = [(place, *follow(node.body, place)) for place in places]
            rests += [sequence(rest, later) for _, _, inside in ways for rest in inside]
            places = {end for place, after, _ in ways for end in after if end > place}
            if rounds >= least:
                ends |= places
        return ends, rests

    _, rests = follow(grammar, 0)
    return one_of(NOTHING, *dict.fromkeys(rests))


def _merged(ways: list[_Ways]) -> _Ways:
    return {end for ends, _ in ways for end in ends}, [rest for _, rests in ways for rest in rests]


def _ends(node: Grammar, output: bytes, start: int) -> set[int]:
    """Each offset up to which `node` matches `output` from `start`."""
    ends = {start} if node.nullable else set()
    if start < len(output):
        reader = SpanReader(node)
        for offset in range(start, len(output)):
            try:
                reader.feed(output[offset : offset + 1])
            except UnexpectedText:
                break
            if reader.can_stop:
                ends.add(offset + 1)
    return ends
