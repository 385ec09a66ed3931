"""Builds the one grammar that decides what the model may write in a turn.

Its labels are all that `reader.py` needs to tell the parts apart. A tool's label opens after its
name, so the parser follows one labelling however many tools there are.
"""

from collections.abc import Sequence
from typing import Final

from agentgrammar.dialects import Dialect
from agentgrammar.grammar import Grammar, one_of, repeat, sequence, tag, text
from agentgrammar.grammar.nodes import Dispatch, Labelled, Marker, Tag, Text
from agentgrammar.tools.declaration import Tool, parameters_of

THINKING: Final = "thinking"
PROSE: Final = "prose"
OUTPUT: Final = "output"
CALL: Final = "call"
"""Around a call and its markers. The call is complete when this span ends."""
ARGUMENTS: Final = "arguments:"
"""Followed by the tool's name."""
MARKUP: Final = "markup"
"""Around the markers that enclose several calls, which would otherwise be taken for prose."""


def turn_grammar(
    dialect: Dialect,
    *,
    tools: Sequence[Tool],
    must_call: bool,
    max_calls: int,
    output: Grammar | None,
    thinking_tokens: int | None,
) -> Grammar:
    """Thinking, then calls to `tools` or the answer. With no `output` the answer is free text.

    Prose may go with calls only where it can be the answer. Elsewhere a model that set out to
    answer in prose would have no way to stop, but for a call that it never meant to make.
    """
    calls = [_call(dialect, tool) for tool in tools]
    action: Grammar
    if must_call:
        action = _calls(dialect, calls, max_calls)
    elif output is not None:
        action = Labelled(OUTPUT, output)
        if calls:
            action = one_of(_calls(dialect, calls, max_calls), action)
    else:
        return sequence(_thinking(dialect, thinking_tokens, ""), _prose(dialect, calls, max_calls))
    return sequence(_thinking(dialect, thinking_tokens, repeat("\n", max=2)), action)


def _thinking(dialect: Dialect, max_tokens: int | None, gap: Grammar | str) -> Grammar:
    if dialect.thinking == "never":
        return sequence()
    thoughts = Labelled(THINKING, text(max_tokens=max_tokens))
    if dialect.thinking == "opened":
        return sequence(tag("", thoughts, dialect.think_end), gap)
    return repeat(sequence(tag(dialect.think_begin, thoughts, dialect.think_end), gap), max=1)


def _call(dialect: Dialect, tool: Tool) -> Tag:
    arguments = Labelled(ARGUMENTS + tool.name, parameters_of(tool).grammar)
    return Tag(dialect.calls.opening(tool.name), arguments, dialect.calls.after_arguments)


def _calls(dialect: Dialect, calls: list[Tag], max_calls: int) -> Tag:
    """One call or more, and nothing else."""
    call = Labelled(CALL, one_of(*calls))
    more = repeat(sequence(Marker(dialect.calls.separator), call), max=max_calls - 1)
    return Tag(dialect.calls.begin, sequence(call, more), dialect.calls.end)


def _prose(dialect: Dialect, calls: list[Tag], max_calls: int) -> Grammar:
    """Free text, which may hold calls."""
    triggers = [dialect.calls.trigger]
    excludes = [] if dialect.thinking == "never" else [dialect.think_begin, dialect.think_end]
    if not calls:
        return Labelled(PROSE, Text(triggers + excludes))
    if dialect.calls.begin:
        block = _calls(dialect, calls, max_calls)
        dispatch = Dispatch((block,), triggers, Text(excludes), max_tags=1, label=MARKUP)
    else:
        dispatch = Dispatch(tuple(calls), triggers, Text(excludes), max_tags=max_calls, label=CALL)
    return Labelled(PROSE, dispatch)
