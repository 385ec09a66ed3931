"""Agents and exports against a real `llama-server` that runs SmolLM2-135M."""

import asyncio
from contextlib import aclosing
from typing import Annotated, Literal

import httpx
import pytest
from pydantic import BaseModel, Field

from agentgrammar import Agent, ModelError, ModelSettings, Nearest, OutputTruncated, UserError
from agentgrammar.dialects.families import DIALECTS
from agentgrammar.events import RunEnd, TextDelta, ThinkingDelta, ToolCall, TurnEnd
from agentgrammar.grammar import choice, ebnf, json_schema, literal, nodes, repeat, sequence, tag
from agentgrammar.grammar.export import to_gbnf
from agentgrammar.messages import UserMessage
from agentgrammar.models import LlamaCppModel, Sampling
from agentgrammar.models.prompts.chat import Chat
from agentgrammar.protocols import Answer, Think
from benchmarks.vocabularies import from_hub
from tests.grammar.export.random_cases import random_grammar
from tests.grammar.export.test_dialects import turn_in
from tests.grammar.sampling import SCALE
from tests.reference import matches
from tests.scripts import events_of, only, tokenizer_with

STORY = "Write a long story about a lighthouse."


class Comparison(BaseModel):
    warmer: Literal["Paris", "Oslo"]
    difference: Annotated[int, Field(ge=0, le=40), Nearest()]  # so small a model may write 7.5


def temperature(city: Literal["Paris", "Oslo"]) -> float:
    """Current temperature of a city, in Celsius."""
    return {"Paris": 18.0, "Oslo": 7.5}[city]


async def written(model, grammar, **settings):
    """The text of one turn under `grammar`, and whether it was finished."""
    prompt = await model.encode(Chat("", [UserMessage("Go.")]))
    async with aclosing(model.generate(prompt, grammar, Sampling(**settings))) as turn:
        *chunks, stop = [chunk async for chunk in turn]
    return "".join(chunk.text for chunk in chunks), stop.reason == "stop"


async def test_a_question_is_answered_as_it_streams(model):
    events = await events_of(Agent(model), "What is the capital of France?")
    result = events[-1].result
    assert "Paris" in result.output
    assert len(only(TextDelta, events)) > 1
    assert result.usage.output_tokens == len(tokenizer_with().encode(result.output)) + 1


@pytest.mark.parametrize("dialect", [None, "hermes"])
async def test_calls_and_a_typed_answer(server, dialect):
    settings = ModelSettings(tool_choice="required", max_parallel_calls=2)
    async with LlamaCppModel(server.url, api_key=server.key, dialect=dialect) as model:
        agent = Agent(model, tools=[temperature], output_type=Comparison, model_settings=settings)
        first_turn = []
        async with agent.stream("Which is warmer, Paris or Oslo?") as events:
            async for event in events:
                first_turn.append(event)
                if isinstance(event, TurnEnd):
                    break
            history = events.all_messages()
        calls = only(ToolCall, first_turn)
        assert calls
        assert all(call.args.city in ("Paris", "Oslo") for call in calls)
        answering = ModelSettings(tool_choice="none")
        result = await agent.run("So?", message_history=history, model_settings=answering)
    assert isinstance(result.output, Comparison)


async def test_thinking_is_closed_at_its_budget(model):
    class Brief(BaseModel):
        thinking: Annotated[str, Think(max_tokens=6)]
        answer: Answer

    events = await events_of(Agent(model, protocol=Brief, output_type=Literal["yes", "no"]), STORY)
    thoughts = "".join(event.text for event in only(ThinkingDelta, events))
    assert 0 < len(tokenizer_with().encode(thoughts)) <= 7  # less its first space, it may split
    assert list(only(TurnEnd, events)[0].cuts) == ["thinking"]
    assert events[-1].result.output in ("yes", "no")


async def test_a_turn_is_cut_off_at_max_tokens(model):
    with pytest.raises(OutputTruncated, match="after 5 tokens"):
        await Agent(model).run(STORY, model_settings=ModelSettings(max_tokens=5))


async def test_a_prompt_that_is_too_long_is_refused(model):
    with pytest.raises(ModelError, match=r"prompt has \d+ tokens.*holds 2048"):  # one slot's
        await Agent(model).run("Go on. " * 2000)


async def test_the_longest_prompt_that_we_take_is_the_servers_longest(server, model):
    overhead = len((await model.encode(Chat("", [UserMessage("a")]))).tokens)
    longest = "a" + " a" * (2047 - overhead)
    prompt = await model.encode(Chat("", [UserMessage(longest)]))
    async with aclosing(model.generate(prompt, literal("one two three"), Sampling())) as turn:
        *_, stop = [chunk async for chunk in turn]
    assert (stop.reason, stop.input_tokens) == ("length", 2047)
    with pytest.raises(ModelError, match="has 2048 tokens"):
        await model.encode(Chat("", [UserMessage(longest + " a")]))
    body = {"prompt": [1] * 2048, "n_predict": 1}
    async with httpx.AsyncClient(headers={"Authorization": f"Bearer {server.key}"}) as client:
        assert (await client.post(f"{server.url}/completion", json=body)).status_code == 400


async def test_another_models_tokenizer_is_refused(server):
    other = from_hub("openai-community/gpt2")
    other.chat_template = tokenizer_with().chat_template
    async with LlamaCppModel(server.url, tokenizer=other, api_key=server.key) as model:
        with pytest.raises(UserError, match="has another tokenizer"):
            await Agent(model).run("Go.")


async def test_a_wrong_key_is_refused(server):
    async with LlamaCppModel(server.url, tokenizer=tokenizer_with(), api_key="s3cret") as model:
        with pytest.raises(ModelError, match=r"401.*api_key"):
            await Agent(model).run("Go.")


def test_blocking_runs_follow_one_another(model):
    agent = Agent(model, output_type=Literal["red", "blue"])
    assert {agent.run_sync("Name a colour.").output for _ in range(2)} <= {"red", "blue"}


async def test_more_runs_than_the_server_has_slots(model):
    words = ["one", "two", "three", "four", "five"]
    runs = (Agent(model, output_type=Literal[word]).run("Go.") for word in words)
    assert [result.output for result in await asyncio.gather(*runs)] == words


async def test_leaving_a_stream_frees_the_slot(server, model):
    endless = Annotated[str, Field(min_length=50_000)]
    async with Agent(model, output_type=endless).stream(STORY) as events:
        assert not isinstance(await anext(aiter(events)), RunEnd)
    async with httpx.AsyncClient(headers={"Authorization": f"Bearer {server.key}"}) as client:
        while True:
            slots = (await client.get(f"{server.url}/slots")).json()
            if not any(slot["is_processing"] for slot in slots):
                break
            decoded = [
                slot["next_token"][0]["n_decoded"] for slot in slots if slot["is_processing"]
            ]
            assert max(decoded) < 1000, "the server is still writing"
            await asyncio.sleep(0.05)


async def test_a_seed_repeats_a_sample(model):
    grammar = json_schema({"type": "string", "minLength": 30, "maxLength": 30})
    texts = [(await written(model, grammar, temperature=1.5, seed=n))[0] for n in (1, 1, 2)]
    assert texts[0] == texts[1] != texts[2]


@pytest.mark.parametrize(
    "grammar",
    [
        literal('語😀 é\u2028"\\[-^]\x7f\x01'),
        tag("<|im_start|>", "control tokens", "<repo_name>"),
        choice(f"item {number}" for number in range(10_000)),
        repeat(choice(["", *(f"a{number}" for number in range(10**4, 4 * 10**4))]), max=1),
        json_schema({"type": "string", "maxLength": 100_000}),
        json_schema({"type": "string", "format": "date-time"}),
        json_schema({"type": "array", "items": {"enum": list("abcdefgh")}, "uniqueItems": True}),
        sequence(nodes.Repeat(json_schema({"properties": {}}), 0, 1999), "."),
        ebnf('root ::= root "+" [0-9] | "(" root ")" | [0-9]'),
        ebnf('root ::= ("a"? "b"?)* "." | x\nx ::= "c"? x "d" | "e"'),
    ],
    ids=range(10),
)
async def test_llama_cpp_keeps_to_an_export(model, grammar):
    """Our parser fails the turn at the first byte that is out of place."""
    text, finished = await written(model, grammar, max_tokens=40)
    assert matches(grammar, text) if finished else text


def check_parses(server, grammars):
    """llama.cpp refuses left recursion and large counts. Some builds only log that, and go on."""
    with httpx.Client(headers={"Authorization": f"Bearer {server.key}"}, timeout=None) as client:
        for grammar in grammars:
            body = {"prompt": [1], "n_predict": 1, "grammar": to_gbnf(grammar).value}
            reply = client.post(f"{server.url}/completion", json=body)
            assert reply.is_success, (reply.text, body["grammar"])
    assert "failed to parse grammar" not in server.log.read_text(errors="replace")


@pytest.mark.parametrize("kind", ["nested", "tagged", "recursive", "repeated", "counted"])
def test_llama_cpp_takes_the_export_of_any_node(server, kind):
    check_parses(server, (random_grammar(kind, seed) for seed in range(20 * SCALE)))


def test_llama_cpp_takes_a_turn_in_every_dialect(server):
    check_parses(server, (asyncio.run(turn_in(dialect)) for dialect in DIALECTS))
