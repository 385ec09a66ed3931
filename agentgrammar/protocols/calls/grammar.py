"""The grammar of one call to any of a turn's tools.

A tool costs a few nodes, which are kept for as long as its parameters are. Arguments in any
encoding but plain JSON aren't built until a parser reaches them, since most tools go uncalled.
"""

from collections.abc import Sequence
from functools import cache
from typing import Final
from weakref import WeakKeyDictionary

from agentgrammar.dialects import CallFormat
from agentgrammar.dialects.encodings import JsonArguments
from agentgrammar.dialects.placeholders import fill, split
from agentgrammar.grammar import Grammar, one_of, regex, sequence
from agentgrammar.grammar.nodes import Labelled, Marker, Rule, Tag
from agentgrammar.protocols.calls.arguments import arguments_grammar
from agentgrammar.protocols.calls.labels import ARGUMENTS, CALL
from agentgrammar.tools.declaration import Tool, naming, parameters_of
from agentgrammar.tools.parameters import Parameters

_FREE_PARTS: Final = {"index": "[0-9]{1,9}", "id": "[a-zA-Z0-9]{9}"}

_KNOWN: Final[WeakKeyDictionary[Parameters, dict[tuple[str, CallFormat], list[Tag]]]] = (
    WeakKeyDictionary()
)


def call_tags(calls: CallFormat, tools: Sequence[Tool]) -> tuple[Tag, ...]:
    """One tag for each way to spell a call. There is at least one tool."""
    by_spelling = zip(*(_from_the_name(calls, tool) for tool in tools), strict=True)
    return tuple(
        _spelled(spelling.partition("$name")[0], one_of(*named))
        for spelling, named in zip(calls.spellings, by_spelling, strict=True)
    )


def _from_the_name(calls: CallFormat, tool: Tool) -> list[Tag]:
    """The rest of each spelling, from where the tool is first named."""
    known = _KNOWN.setdefault(parameters_of(tool), {})
    tags = known.get((tool.name, calls))
    if tags is None:
        tags = known[tool.name, calls] = []
        for spelling in calls.spellings:
            opening, closing = spelling[spelling.index("$name") :].split("$arguments")
            rest = Labelled(CALL + tool.name, _from_the_arguments(calls, tool, closing))
            tags.append(_spelled(fill(opening, name=tool.name), rest))
    return tags


def _from_the_arguments(calls: CallFormat, tool: Tool, closing: str) -> Grammar:
    encoding, name, parameters = calls.arguments, tool.name, parameters_of(tool)
    after = _parts(split(closing))
    if isinstance(encoding, JsonArguments) and not encoding.sort_keys:
        return sequence(Labelled(ARGUMENTS, parameters.grammar), *after)
    schema, lenient = parameters.full_schema, parameters.lenient  # `_KNOWN` mustn't hold its keys

    @cache
    def build() -> Grammar:
        with naming(name):
            arguments = arguments_grammar(encoding, schema, lenient=lenient)
        return sequence(Labelled(ARGUMENTS, arguments), *after)

    # Schemas with one JSON grammar have the same values. `closing` keeps the rule from being empty.
    return Rule(f"{encoding!r} {closing}", (parameters.grammar,), build, nullable=False)


def _spelled(spelling: str, rest: Grammar) -> Tag:
    first, *others = split(spelling)
    return Tag(first, sequence(*_parts(["", *others]), rest), "")


def _parts(pieces: list[str]) -> list[Grammar]:
    return [
        regex(_FREE_PARTS[piece]) if position % 2 else Marker(piece)
        for position, piece in enumerate(pieces)
        if piece
    ]
