"""The grammar of one call to any of a turn's tools.

A tool's part is built when it is first offered, and kept for as long as its parameters are.
"""

from collections.abc import Sequence
from typing import Final
from weakref import WeakKeyDictionary

from agentgrammar.dialects import Dialect
from agentgrammar.dialects.placeholders import fill, split
from agentgrammar.errors import UserError
from agentgrammar.grammar import Grammar, one_of, regex, sequence
from agentgrammar.grammar.nodes import Labelled, Marker, Tag
from agentgrammar.protocols.calls.arguments import arguments_grammar
from agentgrammar.protocols.calls.labels import ARGUMENTS, CALL
from agentgrammar.tools.declaration import Tool, parameters_of
from agentgrammar.tools.parameters import Parameters

_FREE_PARTS: Final = {"index": "[0-9]{1,9}", "id": "[a-zA-Z0-9]{9}"}

_KNOWN: Final[WeakKeyDictionary[Parameters, dict[tuple[str, Dialect], list[Tag]]]] = (
    WeakKeyDictionary()
)


def call_tags(dialect: Dialect, tools: Sequence[Tool]) -> tuple[Tag, ...]:
    """One tag for each way to spell a call. There is at least one tool."""
    by_spelling = zip(*(_from_the_name(dialect, tool) for tool in tools), strict=True)
    return tuple(
        _spelled(spelling.partition("$name")[0], one_of(*named))
        for spelling, named in zip(dialect.calls.spellings, by_spelling, strict=True)
    )


def _from_the_name(dialect: Dialect, tool: Tool) -> list[Tag]:
    """The rest of each spelling, from where the tool is first named."""
    known = _KNOWN.setdefault(parameters_of(tool), {})
    tags = known.get((tool.name, dialect))
    if tags is None:
        _check_name(dialect, tool.name)
        calls = dialect.calls
        arguments, tags = Labelled(ARGUMENTS, arguments_grammar(calls.arguments, tool)), []
        for spelling in calls.spellings:
            opening, closing = spelling[spelling.index("$name") :].split("$arguments")
            rest = Labelled(CALL + tool.name, sequence(arguments, *_parts(split(closing))))
            tags.append(_spelled(fill(opening, name=tool.name), rest))
        known[tool.name, dialect] = tags
    return tags


def _check_name(dialect: Dialect, name: str) -> None:
    """Where a message goes to a tool by its name, the user and the model have names too."""
    if channels := dialect.channels:
        headers = (dialect.think_begin, channels.prose, channels.answer)
        opening = fill(dialect.calls.call, name=name)
        if any(opening.startswith(h) and not dialect.calls.call.startswith(h) for h in headers):
            raise UserError(
                f"tool {name!r}: in dialect {dialect.name!r} a call to it would be read as text; "
                "give it another name"
            )


def _spelled(spelling: str, rest: Grammar) -> Tag:
    first, *others = split(spelling)
    return Tag(first, sequence(*_parts(["", *others]), rest), "")


def _parts(pieces: list[str]) -> list[Grammar]:
    return [
        regex(_FREE_PARTS[piece]) if position % 2 else Marker(piece)
        for position, piece in enumerate(pieces)
        if piece
    ]
