"""Token budgets hold on servers that don't count them, by a cut and a second request."""

from typing import Annotated

import pytest
from pydantic import BaseModel, Field

from agentgrammar import Agent, ModelError, ModelSettings, OutputTruncated
from agentgrammar.events import SectionDelta, ThinkingDelta, TurnEnd
from agentgrammar.grammar import nodes, one_of, repeat, sequence, tag, text
from agentgrammar.models.remote.budgets import BudgetKeeper, Cut
from agentgrammar.models.remote.remainder import remainder
from agentgrammar.protocols import Answer, Tag
from tests.grammar.sampling import all_texts
from tests.models.remote.stand_in import STALL
from tests.reference import matches
from tests.scripts import events_of, only, tokenizer_with

WORDS = ["one", " two", " three", " four", " five", " six"]  # a token each


def thoughts(events):
    return "".join(event.text for event in only(ThinkingDelta, events))


@pytest.mark.parametrize(
    "pieces", [["<think>", *WORDS], ["<think>" + "".join(WORDS) + "</think>Never read."]]
)
async def test_thinking_is_closed_at_its_budget(
    server, protocol, connect, pieces, xgrammar_matches
):
    server.play([*protocol.frames(pieces, None), STALL], protocol.frames(["</think>", "Done."]))
    events = await events_of(Agent(connect()), model_settings=ModelSettings(thinking_tokens=3))
    result = events[-1].result
    assert (thoughts(events), result.output) == ("one two three", "Done.")
    assert list(only(TurnEnd, events)[0].cuts) == ["thinking"]
    assert server.hung_up.wait(60)

    first, second = (protocol.asked(request.body) for request in server.requests)
    assert second.prompt == first.prompt + tokenizer_with("qwen3").encode("<think>one two three")
    assert second.limit == first.limit - min(len(pieces), 5)
    accepts = xgrammar_matches(**second.grammar)
    assert accepts("</think>\n\nAny answer.")
    assert not accepts(" four</think>")


async def test_thinking_that_fits_takes_one_request(server, protocol, connect):
    server.play(protocol.frames(["<think>", *WORDS, "</", "think", ">", "Done."]))
    events = await events_of(Agent(connect()), model_settings=ModelSettings(thinking_tokens=7))
    assert thoughts(events) == "".join(WORDS)
    assert len(server.requests) == 1


async def test_a_budget_of_nothing_is_part_of_the_grammar(
    server, protocol, connect, xgrammar_matches
):
    server.play(protocol.frames(["Done."]))
    await Agent(connect()).run("Go.", model_settings=ModelSettings(thinking_tokens=0))
    accepts = xgrammar_matches(**protocol.asked(server.requests[0].body).grammar)
    assert accepts("<think></think>Done.")
    assert not accepts("<think>one</think>Done.")


async def test_a_server_that_goes_on_thinking_fails_the_run(server, protocol, connect):
    server.play(protocol.frames(["<think>", *WORDS], None), protocol.frames(WORDS, None))
    with pytest.raises(ModelError, match="after its 2 tokens"):
        await Agent(connect()).run("Go.", model_settings=ModelSettings(thinking_tokens=2))


async def test_a_cut_that_leaves_no_tokens_truncates_the_turn(server, protocol, connect):
    server.play(protocol.frames(["<think>", *WORDS[:3]], "length"))
    settings = ModelSettings(thinking_tokens=2, max_tokens=4)
    with pytest.raises(OutputTruncated):
        await Agent(connect()).run("Go.", model_settings=settings)


async def test_each_round_of_a_list_has_its_own_budget(server, protocol, connect, xgrammar_matches):
    class Notes(BaseModel):
        notes: Annotated[
            list[Annotated[str, Tag("<n>", "</n>", max_tokens=2)]], Field(max_length=2)
        ]
        answer: Answer

    server.play(
        protocol.frames(["<n>", *WORDS], None),
        protocol.frames(["</n>", "<n>", *WORDS[3:]], None),
        protocol.frames(["</n>", "Done."]),
    )
    events = await events_of(Agent(connect(), protocol=Notes))
    assert [note.strip() for note in events[-1].result.turns[0].notes] == ["one two", "four five"]
    assert "three" not in "".join(event.text for event in only(SectionDelta, events))
    asked = [protocol.asked(request.body).grammar for request in server.requests[1:]]
    assert [xgrammar_matches(**each)("</n><n>a</n>Done.") for each in asked] == [True, False]


@pytest.mark.parametrize("size", [1, 2, 100])
@pytest.mark.parametrize(
    ("written", "kept"), [("abcdef", "abc"), ("ab\ncd", "ab"), ("a<<<<b", "a<<")]
)
def test_a_cut_is_the_same_for_any_frames_and_cannot_close_early(written, kept, size):
    grammar = tag("<", nodes.Labelled("note", text(max_tokens=3)), "\n\n")
    keeper, chunks = BudgetKeeper(grammar, count=len), []
    for start in range(0, len(written) + 1, size):
        chunks += keeper.read(("<" + written)[start : start + size], 0)
        if keeper.cut:
            break
    assert keeper.cut == Cut("note", "<", kept)
    assert [chunk.budget_spent for chunk in chunks] == [False] * (len(chunks) - 1) + [True]
    chunks += *keeper.read("\n\n", 0), *keeper.finish()
    assert "".join(chunk.text for chunk in chunks) == f"<{kept}\n\n"


NOTE = tag("(", nodes.Labelled("note", text(excludes=["("], max_tokens=1)), ")")


@pytest.mark.parametrize(
    "grammar",
    [
        sequence(repeat(NOTE, 2, 3), "a"),
        repeat(one_of("a", NOTE), 0, 3),
        sequence(one_of(sequence(NOTE, "a"), sequence(repeat("a"), NOTE)), repeat(NOTE, max=1)),
        repeat(sequence(repeat("a", max=1), repeat(NOTE, max=1)), 2, 3),
    ],
)
@pytest.mark.parametrize("before", ["(", "a(", "()(", "(a)a(", "()()("])
def test_the_remainder_is_what_completes_the_turn(grammar, before):
    rest = remainder(grammar, "note", before.encode())
    for ending in all_texts("a()", 4):
        is_closed = ending.startswith(")")
        assert matches(rest, ending) == (is_closed and matches(grammar, before + ending)), ending
