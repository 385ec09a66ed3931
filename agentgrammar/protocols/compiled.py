"""A protocol with the type of its answer, in two stages.

A `CompiledProtocol` is checked once, and shared by all the turns that use it. Binding it to one
turn's dialect, tools and `Choices` gives a `BoundProtocol`: that turn's grammar, what its prompt
says of the format, and the way to read what the model writes.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from agentgrammar.dialects import Dialect
from agentgrammar.errors import UserError
from agentgrammar.events import ToolCall
from agentgrammar.grammar import Grammar
from agentgrammar.grammar.nodes import NOTHING, Unenforced
from agentgrammar.protocols.acts import ANSWER, CALL, IDLE, Acts
from agentgrammar.protocols.calls import DialectSyntax
from agentgrammar.protocols.contents import AnyText, Content, Json, answer_content
from agentgrammar.protocols.declaration import checked_parts
from agentgrammar.protocols.description import describe, describe_answer, nudge, reminder
from agentgrammar.protocols.instances import Reading, read_turn
from agentgrammar.protocols.offer import Offer
from agentgrammar.protocols.parts import Group, Output, Part, Section, name_of, walk
from agentgrammar.protocols.plain import PLAIN, plain_grammar
from agentgrammar.protocols.reader import EventReader
from agentgrammar.protocols.ready_made import Plain
from agentgrammar.protocols.turn_grammar import Materials, protocol_grammar
from agentgrammar.tools.choices import TurnChoices


@dataclass(frozen=True, slots=True)
class BoundProtocol:
    offer: Offer
    """What the request offers, without the tools if the protocol has no place for a call."""
    grammar: Grammar
    instructions: str
    _answer: AnyText | Json
    _syntax: DialectSyntax
    _root: Group
    _parts: Mapping[str, Part]
    _contents: Mapping[Part, Content]

    @property
    def reminder(self) -> str:
        return reminder(self._answer)

    @property
    def nudge(self) -> str:
        return nudge(self._answer, can_call=bool(self.offer.tools))

    @property
    def retakes_idle_turns(self) -> bool:
        """Whether a turn with no call and no answer is a slip, and not one that was declared."""
        return self._root is PLAIN

    def reader(self, call_ids: Iterator[str]) -> EventReader:
        calls, padded = self._syntax.reader(call_ids), self._syntax.padded
        return EventReader(self._root, self._parts, self._contents, calls, padded=padded)

    def validate(self, reader: EventReader, valid: Sequence[ToolCall]) -> Reading:
        return read_turn(reader, self._contents, valid)

    def field_names(self, labels: Iterable[str]) -> tuple[str, ...]:
        return tuple(name_of(self._parts[label]) for label in labels)

    def unenforced(self) -> dict[str, tuple[Unenforced, ...]]:
        grammars = {f"tool {tool.name}": self._syntax.arguments(tool) for tool in self.offer.tools}
        for part, content in self._contents.items():
            if isinstance(content, Json):
                place = "the answer" if isinstance(part, Output) else f"section {part.field}"
                grammars[place] = content.grammar
        return {place: found for place, one in grammars.items() if (found := one.unenforced)}


class CompiledProtocol:
    def __init__(self, protocol: type | None, answer: Any, *, lenient: bool = False) -> None:
        self._answer = answer_content(answer, lenient=lenient)
        self._root, self._excludes = PLAIN, dict[Part, tuple[str, ...]]()
        if protocol is not None and protocol is not Plain:
            self._root, self._excludes = checked_parts(protocol, self._answer)
        self._labels = dict(_labels(self._root))
        self._parts = {label: part for part, label in self._labels.items()}

    async def bind(
        self,
        dialect: Dialect,
        offer: Offer,
        choices: TurnChoices,
        *,
        thinking_tokens: int | None,
        after_results: bool,
    ) -> BoundProtocol:
        answer = await self._answer.for_turn(choices)
        contents: dict[Part, Content] = {}
        for part in self._labels:
            if isinstance(part, Section):
                contents[part] = await part.content.for_turn(choices)
            elif isinstance(part, Output):
                contents[part] = answer if part.max_tokens is None else AnyText(part.max_tokens)
        syntax = DialectSyntax(dialect, offer.tools, after_results=after_results)
        materials = Materials(syntax, self._labels, contents, offer.max_calls, thinking_tokens)
        paragraphs = [describe_answer(answer)]
        if self._root is PLAIN:
            grammar = plain_grammar(materials, offer)
        else:
            offer = self._usable(offer, materials)
            grammar = protocol_grammar(self._root, self._excludes, materials, _wanted(offer))
            paragraphs.insert(0, describe(self._root, contents, syntax))
        instructions = "\n\n".join(filter(None, paragraphs))
        return BoundProtocol(
            offer,
            grammar,
            instructions,
            answer,
            syntax,
            self._root,
            self._parts,
            contents,
        )

    def _usable(self, offer: Offer, materials: Materials) -> Offer:
        if protocol_grammar(self._root, self._excludes, materials, Acts([CALL])) is not NOTHING:
            return offer
        if offer.must_call:
            raise UserError(
                f"tool_choice forces a call, and protocol {self._root.model.__name__} has no turn "
                f"with 1 to {offer.max_calls} calls"
            )
        return replace(offer, tools=(), max_calls=0)


def _wanted(offer: Offer) -> Acts:
    if offer.must_call:
        return Acts([CALL])
    return Acts([ANSWER] if offer.must_answer else [IDLE, CALL, ANSWER])


def _labels(root: Group) -> Iterator[tuple[Part, str]]:
    """A label for each part, which names its field so that errors can quote it.

    A tag and its content share a field. The content's label is the bare name, since it is the one
    that errors quote, and the others are numbered.
    """
    seen = Counter[str]()
    for part in reversed(list(walk(root))):
        seen[part.field] += 1
        count = seen[part.field]
        yield part, f"field {part.field!r}" + (f" ({count})" if count > 1 else "")
