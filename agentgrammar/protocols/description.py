"""Describes a protocol to the model, as a numbered list of what a reply holds, and its answer.

The grammar would hold the model to it anyway, but one that is led where it didn't expect to go
writes worse. How to spell a call is left to the chat template, which describes the tools.
"""

from collections.abc import Iterator, Mapping
from textwrap import indent
from typing import assert_never

from agentgrammar.protocols.calls import DialectSyntax
from agentgrammar.protocols.contents import AnyText, Content, Json, brief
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
    holds,
)


def describe(root: Group, contents: Mapping[Part, Content], syntax: DialectSyntax) -> str:
    """`contents` are this turn's."""
    # A model that thinks of its own accord knows its markers, which may be control tokens.
    thinking = "" if syntax.thinks else " between {} and {}".format(*syntax.thinking_markers)
    return f"Write every reply as {_Describer(contents, thinking).describe(root)}"


def describe_answer(answer: AnyText | Json) -> str:
    return f"Give your final answer as {answer.hint}" if isinstance(answer, Json) else ""


def nudge(answer: AnyText | Json, *, can_call: bool) -> str:
    """What follows a turn that had neither a call nor an answer."""
    if can_call:
        return f"Call a tool if one can help. Otherwise, {_ask_for(answer)}"
    return f"Now {_ask_for(answer)}"


def reminder(answer: AnyText | Json) -> str:
    """What follows tool results, for a model that wasn't trained on them.

    Without it SmolLM2-360M calls again instead of answering. So it does if the schema is repeated,
    or if the answer's form isn't named.
    """
    return f"If that is enough, {_ask_for(answer)}"


def _ask_for(answer: AnyText | Json) -> str:
    form = " in plain words"
    if isinstance(answer, Json):
        form = " as a JSON object" if answer.openers == ("{",) else " as JSON"
    return f"reply with the final answer{form}."


class _Describer:
    def __init__(self, contents: Mapping[Part, Content], thinking: str) -> None:
        self._contents = contents
        self._thinking = thinking

    def describe(self, part: Part) -> str:
        match part:
            case Thinking():
                return (
                    f"your reasoning about what to do next{self._thinking}{brief(part.max_tokens)}"
                )
            case Prose():
                return "text"
            case Section():
                return self._contents[part].hint
            case Calls():
                count = _count(part.min, part.max)
                calls = "a tool call" if part.max == 1 else f"{count} tool calls"
                return f"{calls}, only if you need a tool"
            case Output():
                is_text = isinstance(self._contents[part], AnyText)
                answer = (
                    "your reply to the user, in plain words" if is_text else "your final answer"
                )
                return answer + brief(part.max_tokens)
            case Tagged(body=Section(content=AnyText() as text)):
                # Small models copy a description that reads like the text itself.
                return f"your own words {_place(part)}".rstrip() + brief(text.max_tokens)
            case Tagged():
                return ", ".join(filter(None, [_place(part), self.describe(part.body)]))
            case Group():
                return _listed("these parts, in this order:", self._fields(part))
            case Either(options=(only,)):
                return f"optionally, {self.describe(only)}"
            case Either():
                options = (f"- {self.describe(option)}" for option in part.options)
                return _listed("one of these:", options)
            case Many():
                return f"{_count(part.min, part.max)} of: {self.describe(part.item)}"
        assert_never(part)

    def _fields(self, group: Group) -> Iterator[str]:
        for number, (name, part) in enumerate(group.fields.items(), start=1):
            purpose = group.model.model_fields[name].description
            # A model takes the name of a part that has no tag for its tag: `<action>`.
            is_named = holds(part, Section) or holds(part, Prose)
            title = " ".join(filter(None, [name * is_named, purpose and f"({purpose})"]))
            yield f"{number}. {title and f'{title}: '}{self.describe(part)}"


def _listed(heading: str, items: Iterator[str]) -> str:
    return "\n".join([heading, *(indent(item, "  ").lstrip() for item in items)])


def _place(part: Tagged) -> str:
    begin, end = part.begin.strip(), part.end.strip()
    if begin and end:
        return f"between {begin} and {end}"
    if begin:
        return f'on one line after "{begin}"' if part.end == "\n" else f'after "{begin}"'
    return f"ending with {end}" if end else ""


def _count(least: int, most: int | None) -> str:
    if most is None:
        return f"{least} or more"
    return str(least) if least == most else f"{least} to {most}"
