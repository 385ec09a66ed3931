"""An agent's protocol and `output_type`, and what they come to in one turn."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from agentgrammar.dialects import Dialect
from agentgrammar.errors import UserError
from agentgrammar.grammar import Grammar
from agentgrammar.grammar.nodes import Unenforced
from agentgrammar.protocols.offer import Offer
from agentgrammar.protocols.output import OutputFormat
from agentgrammar.protocols.reader import TurnReader
from agentgrammar.protocols.turn_grammar import turn_grammar
from agentgrammar.tools.choices import TurnChoices
from agentgrammar.tools.declaration import parameters_of


@dataclass(frozen=True, slots=True)
class TurnFormat:
    offer: Offer
    output: OutputFormat
    grammar: Grammar
    instructions: str
    reminder: str
    nudge: str

    def reader(self, call_ids: Iterator[str]) -> TurnReader:
        return TurnReader(call_ids, self.output)

    def unenforced(self) -> dict[str, tuple[Unenforced, ...]]:
        found = {f"tool {t.name}": parameters_of(t).grammar.unenforced for t in self.offer.tools}
        if self.output.grammar:
            found["the answer"] = self.output.grammar.unenforced
        return {place: keywords for place, keywords in found.items() if keywords}


class TurnShape:
    def __init__(self, protocol: type | None, output_type: Any) -> None:
        if protocol is not None:
            raise UserError("only the default protocol is supported")
        self._output = OutputFormat(output_type)

    async def for_turn(
        self, dialect: Dialect, offer: Offer, choices: TurnChoices, thinking_tokens: int | None
    ) -> TurnFormat:
        output = await self._output.for_turn(choices)
        grammar = turn_grammar(
            dialect,
            tools=offer.tools,
            must_call=offer.must_call,
            max_calls=offer.max_calls,
            output=output.grammar,
            thinking_tokens=thinking_tokens,
        )
        return TurnFormat(
            offer, output, grammar, output.instructions, output.reminder, output.reminder
        )
