"""The arms of the comparison: each is a prompt and a grammar, or none, for a row of the data."""

import json
from dataclasses import dataclass
from typing import Final

from agentgrammar import Tool
from agentgrammar.dialects import Dialect
from agentgrammar.grammar import Grammar, json_schema, text
from agentgrammar.grammar.schema.layout import Whitespace
from agentgrammar.messages import UserMessage
from agentgrammar.models.prompts.chat import Chat
from agentgrammar.protocols.calls import DialectSyntax
from agentgrammar.settings import DEFAULT_MAX_PARALLEL_CALLS
from agentgrammar.tools.declaration import parameters_of
from benchmarks.data import Row

_ONE_CALL: Final = '{"name": "func_name", "arguments": {"argument": "value"}}'

WORDINGS: Final = {
    "a call for each request": (
        "You answer by calling functions. Work out which of them the question needs, and make "
        "one call for each thing that it asks. If none fits, answer in plain words.\n\n"
        "You have access to the following tools:\n<tools>{array}</tools>\n\n"
        "Write the calls in exactly this format, with no other text:\n"
        '<tool_call>[{{"name": "func_name1", "arguments": {{"argument1": "value1", '
        '"argument2": "value2"}}}}, ...]</tool_call>'
    ),
    "reply with the calls alone": (
        "You have access to the following tools:\n<tools>\n{lines}\n</tools>\n\n"
        "If a tool fits the question, don't answer it yourself. Reply with the calls that it "
        "needs and nothing else, starting with <tool_call>, in exactly this format:\n"
        "<tool_call>[{call}]</tool_call>"
    ),
}
"""System prompts to set beside the fallback dialect's own."""


@dataclass(frozen=True)
class Constraint:
    required: bool = False
    whitespace: Whitespace = "flexible"
    any_order: bool = False


@dataclass(frozen=True)
class Arm:
    title: str
    constraint: Constraint | None
    wording: str | None = None

    def chat(self, row: Row) -> Chat:
        *system, question = (message["content"] for message in row["messages"])
        messages = [UserMessage(question)]
        if self.wording is None:
            return Chat("\n\n".join(system), messages, row["tools"])
        tools = [json.dumps(tool, ensure_ascii=False) for tool in row["tools"]]
        offer = WORDINGS[self.wording].format(
            array=f"[{', '.join(tools)}]", lines="\n".join(tools), call=_ONE_CALL
        )
        return Chat("\n\n".join([*system, offer]), messages)

    def grammar(self, row: Row, dialect: Dialect) -> Grammar:
        """What an agent would build, but for the layout of the arguments."""
        if self.constraint is None:
            return text()
        tools = [Tool.from_schema(function=_unused, **tool) for tool in row["tools"]]
        for parameters in map(parameters_of, tools):
            parameters.grammar = json_schema(
                parameters.full_schema,
                whitespace=self.constraint.whitespace,
                any_order=self.constraint.any_order,
            )
        syntax = DialectSyntax(dialect, tools)
        if self.constraint.required:
            return syntax.calls(1, DEFAULT_MAX_PARALLEL_CALLS)
        return syntax.prose_and_calls("prose", DEFAULT_MAX_PARALLEL_CALLS)


def _unused(**arguments: object) -> None:
    """Calls are judged, not run."""


FREE: Final = Arm("No grammar", None)
AUTO: Final = Arm("Grammar", Constraint())
REQUIRED: Final = Arm('Grammar, `tool_choice="required"`', Constraint(required=True))

STUDIES: Final = {
    "grammar": (FREE, AUTO),
    "layout": (
        REQUIRED,
        Arm("Spaced", Constraint(True, whitespace="spaced")),
        Arm("Compact", Constraint(True, whitespace="compact")),
        Arm("Keys in any order", Constraint(True, any_order=True)),
    ),
    "prompt": (AUTO, *(Arm(name.capitalize(), AUTO.constraint, name) for name in WORDINGS)),
}
"""In each, the first arm is the one that the others are set beside."""
