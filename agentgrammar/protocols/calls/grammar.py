"""The grammar of one call to any of a turn's tools.

A tool's part is built when it is first offered, and cached by content, so a server that gets the
same tools with every request builds them once.
"""

from collections.abc import Sequence
from typing import Final, NamedTuple
from weakref import WeakKeyDictionary

from agentgrammar.dialects import Dialect
from agentgrammar.dialects.placeholders import fill, split
from agentgrammar.errors import UserError
from agentgrammar.grammar import Grammar, one_of, regex, sequence
from agentgrammar.grammar.nodes import Labelled, Marker, Tag
from agentgrammar.grammar.regular.memo import Memo
from agentgrammar.protocols.calls.encodings import codec_for
from agentgrammar.protocols.calls.labels import ARGUMENTS, CALL
from agentgrammar.tools.json_type import JsonType
from agentgrammar.tools.spec import ToolSpec, arguments_type, naming

MAX_CALL_MEMO_BYTES: Final = 2**26
"""Roughly what is kept of the grammars of calls to recent tools."""

_FREE_PARTS: Final = {"index": "[0-9]{1,9}", "id": "[a-zA-Z0-9]{9}"}


class ToolGrammar(NamedTuple):
    arguments: Grammar
    spellings: list[Tag]
    """The rest of each spelling of a call, from where the tool is first named."""


_BY_CONTENT: Final = Memo(MAX_CALL_MEMO_BYTES)
# A tool that is still in use keeps its grammar, however large, and whatever else is offered.
_IN_USE: Final = WeakKeyDictionary[JsonType, dict[object, ToolGrammar]]()


def call_tags(dialect: Dialect, tools: Sequence[ToolSpec]) -> tuple[Tag, ...]:
    """One tag for each way to spell a call. There is at least one tool."""
    by_spelling = zip(*(tool_grammar(dialect, tool).spellings for tool in tools), strict=True)
    return tuple(
        _spelled(spelling.partition("$name")[0], one_of(*named))
        for spelling, named in zip(dialect.calls.spellings, by_spelling, strict=True)
    )


def tool_grammar(dialect: Dialect, tool: ToolSpec) -> ToolGrammar:
    type_ = arguments_type(tool)
    known, key = _IN_USE.setdefault(type_, {}), (tool.name, dialect, type_.digest)
    if (grammar := known.get(key)) is None:
        entry = _BY_CONTENT.entries.get(key)
        grammar = known[key] = entry[0] if entry else _build(dialect, tool)
        _BY_CONTENT.add(key, grammar, grammar.spellings[0].size)
    return grammar


def _build(dialect: Dialect, tool: ToolSpec) -> ToolGrammar:
    _check_name(dialect, tool.name)
    with naming(tool.name):
        arguments = codec_for(dialect.calls.arguments).grammar(arguments_type(tool))
    labelled, tags = Labelled(ARGUMENTS, arguments), []
    for spelling in dialect.calls.spellings:
        opening, closing = spelling[spelling.index("$name") :].split("$arguments")
        rest = Labelled(CALL + tool.name, sequence(labelled, *_parts(split(closing))))
        tags.append(_spelled(fill(opening, name=tool.name), rest))
    return ToolGrammar(arguments, tags)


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
