"""The turns of every dialect, exported and read by XGrammar, beside our own engine."""

from random import Random
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from agentgrammar import Agent
from agentgrammar.dialects.families import DIALECTS
from agentgrammar.grammar.export import to_gbnf, to_structural_tag
from agentgrammar.models import ScriptedModel
from tests.grammar.sampling import byte_engine, mutated
from tests.protocols.test_every_dialect import Count, Planned, Writer

ARGUMENTS = {
    "note": 'a "b"\n<c> é',
    "size": 3,
    "mode": "fast",
    "place": {"name": "Oslo", "tags": ["x"]},
    "loud": True,
}


class Place(BaseModel):
    name: str
    tags: list[str] = []


def greet(name: str): ...


def greet_all(
    note: Annotated[str, Field(max_length=20)],
    size: Annotated[int, Field(ge=1, le=40)],
    mode: Literal["fast", "slow"],
    place: Place | None = None,
    loud: bool = False,
): ...


async def turn_in(dialect, **options):
    agent = Agent(ScriptedModel([], dialect=dialect), tools=[greet, greet_all], **options)
    return (await agent.prepare("Go.")).grammar


def ours(grammar, text):
    matcher = byte_engine().compile(grammar).matcher()
    return matcher.accept_text(text) and matcher.can_stop


@pytest.mark.parametrize("options", [{}, {"protocol": Planned, "output_type": Count}], ids=len)
@pytest.mark.parametrize("dialect", DIALECTS)
async def test_a_turn_keeps_its_meaning(dialect, options, xgrammar_matches):
    grammar, write = await turn_in(dialect, **options), Writer(DIALECTS[dialect])
    gbnf, tag = to_gbnf(grammar), to_structural_tag(grammar)
    assert gbnf.unenforced == tag.unenforced == ()
    readers = [xgrammar_matches(ebnf=gbnf.value), xgrammar_matches(structural_tag=tag.value)]

    calls = [
        write.dialect.calls.write([("greet_all", ARGUMENTS | change)])
        for change in ({}, {"size": 41}, {"mode": "other"}, {"note": "x" * 21})
    ]
    actions = [write.call, write.answer('{"n": 1}'), *calls]
    opening = write.think("Hm.") if options else write.no_thinking
    texts = [opening + action for action in actions]
    assert [ours(grammar, text) for text in texts] == [True] * 3 + [False] * 3

    rng, pieces = Random(0), [*'<>"\n ,0x', write.call, write.think("")]
    for text in [*texts, *(mutated(rng, text, pieces) for text in texts[:3] * 10)]:
        assert [accepts(text) for accepts in readers] == [ours(grammar, text)] * 2, text
