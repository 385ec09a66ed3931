"""Whatever the grammar of a random protocol allows is a valid instance. Pydantic is the judge."""

import random
from itertools import count
from typing import Annotated, Literal

import pytest
from pydantic import Field, create_model

from agentgrammar import Agent, ModelSettings, UserError
from agentgrammar.events import ToolCall, TurnEnd
from agentgrammar.models import ScriptedModel
from agentgrammar.protocols import Answer, Tag, Think
from tests.grammar.sampling import SCALE, check_invariants, walks
from tests.scripts import joined, only


def ping() -> None: ...


def random_protocol(rng):
    numbers = count()

    def tagged(type_):
        name = next(numbers)
        return Annotated[type_, Tag(f"<{name}>", rng.choice([f"</{name}>", f"</{name}>", ""]))]

    def group(*types):
        return create_model("Group", **{f"f{next(numbers)}": (type_, ...) for type_ in types})

    def part(depth):
        if depth == 0 or rng.random() < 0.3:
            value = tagged(rng.choice([str, bool, Literal["a", "ab"]]))
            return rng.choice([value, value, value, str, ToolCall, Annotated[str, Think()]])
        first, second, least = part(depth - 1), part(depth - 1), rng.randint(0, 2)
        bounds = Field(min_length=least, max_length=rng.choice([None, least + 1]))
        listed = Annotated[list[first], bounds]
        return rng.choice([first | second, first | None, listed, tagged(group(first, second))])

    answer = rng.choice([Answer, tagged(Answer)])
    return group(part(2), rng.choice([answer | None, answer | part(1)]), part(1) | None)


def random_agent(seed):
    rng = random.Random(seed)
    choice, output_type = rng.choice(["auto", "required"]), rng.choice([str, bool])
    while True:
        protocol = random_protocol(rng)
        if choice == "auto" or "ToolCall" in repr(protocol.model_fields):
            try:
                settings = ModelSettings(tool_choice=choice)
                options = {"output_type": output_type, "model_settings": settings}
                return Agent("unused", tools=[ping], protocol=protocol, **options), protocol, choice
            except UserError:
                continue


async def turn_of(agent, text, **options):
    events = []
    async with agent.stream("Go.", model=ScriptedModel([text], **options)) as stream:
        while not only(TurnEnd, events[-1:]):
            events.append(await anext(stream))
    return joined(events)


@pytest.mark.parametrize("seed", range(24 * SCALE))
async def test_a_turn_that_the_grammar_allows_is_valid_for_any_chunking(seed):
    agent, protocol, choice = random_agent(seed)
    dialect = ["hermes", "smollm", "muse", "glm4_7"][seed % 4]
    grammar = (await agent.prepare("Go.", model=ScriptedModel([], dialect=dialect))).grammar
    check_invariants(grammar)
    for text in walks(grammar, 4, patience=3000):
        events = await turn_of(agent, text, dialect=dialect)
        assert await turn_of(agent, text, dialect=dialect, chunk_size=1) == events
        turn, calls = events[-1].turn, only(ToolCall, events)
        assert protocol.model_validate(dict(turn)) == turn
        assert repr(turn).count("ToolCall(") == len(calls)
        assert not (calls and "Answer(" in repr(turn))
        assert calls or choice == "auto"
