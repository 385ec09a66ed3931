"""What a model asks a server before its first turn: the size of its context, and a probe's ids."""

from typing import Annotated

import pytest
from pydantic import BaseModel

from agentgrammar import Agent, ModelError, OutputTruncated, UserError
from agentgrammar.models import LlamaCppModel
from agentgrammar.models.remote import connection
from agentgrammar.models.remote.probe import TokenizerProbe
from agentgrammar.protocols import Answer, Think
from benchmarks.vocabularies import TOKENIZERS, llama3_for_transformers
from tests.models.remote.stand_in import DROP, PROTOCOLS, STALL, Reply, plain
from tests.scripts import tokenizer_with

ROUTES = ["/v1/models", "/server_info", "/props", "/tokenize"]
one_protocol = pytest.mark.parametrize("protocol", [PROTOCOLS["vllm"]], ids=["vllm"])


def totals(server, protocol):
    asked = [protocol.asked(request.body) for request in server.requests]
    return [len(each.prompt) + each.limit for each in asked]


def tokenising(protocol, encode):
    field = "content" if protocol.model is LlamaCppModel else "prompt"
    return {"/tokenize": lambda body: plain({"tokens": encode(body[field])})}


async def test_the_server_is_asked_once_and_not_before_the_first_turn(server, protocol, connect):
    server.routes = protocol.context(900) | tokenising(protocol, tokenizer_with("qwen3").encode)
    server.play(*[protocol.frames(["Hi"])] * 2)
    agent = Agent(connect(api_key="key"))
    assert not server.questions
    assert [(await agent.run("Go.")).output for _ in range(2)] == ["Hi", "Hi"]
    assert [each.headers["Authorization"] for each in server.questions] == ["Bearer key"] * 2
    assert [895 <= total <= 900 for total in totals(server, protocol)] == [True, True]


@one_protocol
async def test_an_adapter_has_its_base_models_context(server, protocol, connect):
    server.routes = protocol.context(900)
    server.play(protocol.frames(["Hi"]))
    await Agent(connect(model="sql")).run("Go.")
    assert totals(server, protocol) == [900]


async def test_a_long_prompt_is_not_sent_until_the_context_has_grown(server, protocol, connect):
    server.routes = protocol.context(900)
    agent = Agent(connect())
    with pytest.raises(ModelError, match=r"prompt has \d+ tokens.*holds (900|895)"):
        await agent.run("Go. " * 900)
    assert not server.requests
    server.routes = protocol.context(9000)
    server.play(protocol.frames(["Hi"]))
    assert (await agent.run("Go. " * 900)).output == "Hi"


async def test_a_request_is_fitted_anew_if_the_context_has_shrunk(server, protocol, connect):
    def restart(_body):
        server.routes = protocol.context(500)
        return plain({"error": {"message": "in any words"}}, 400)

    server.routes = protocol.context(900)
    server.play(restart, protocol.frames(["Hi"]))
    assert (await Agent(connect()).run("Go.")).output == "Hi"
    assert [total <= 500 for total in totals(server, protocol)] == [False, True]


@one_protocol
async def test_a_turn_that_has_filled_the_context_at_a_budget_is_cut_off(server, protocol, connect):
    class Brief(BaseModel):
        thinking: Annotated[str, Think(max_tokens=6)]
        answer: Answer

    thought = ["<think>\n" + "so " * 20]
    server.play(protocol.frames(thought, None), protocol.frames([], "length"))
    with pytest.raises(OutputTruncated):
        await Agent(connect(), protocol=Brief).run("Go.")
    server.routes = protocol.context(len(protocol.asked(server.requests[1].body).prompt))
    server.play(protocol.frames(thought, None))
    with pytest.raises(OutputTruncated):
        await Agent(connect(), protocol=Brief).run("Go.")
    assert len(server.requests) == 3


@pytest.mark.parametrize(
    "reply",
    [
        plain(b"", 403),
        plain(b"", 502),
        plain(b"<html>"),
        plain({"data": 5, "tokens": [-1], "default_generation_settings": {"n_ctx": 0}}),
        plain({"tokens": "none", "max_req_input_len": "9", "default_generation_settings": 9}),
        Reply([DROP], None),
        Reply([STALL]),
    ],
)
async def test_a_server_need_not_answer(server, protocol, connect, pauses, monkeypatch, reply):
    if STALL in reply.events:
        monkeypatch.setattr(connection, "QUESTION_TIMEOUT", 0.05)
    server.routes = dict.fromkeys(ROUTES, reply)
    server.play(protocol.frames(["Hi"]))
    assert (await Agent(connect()).run("Go.")).output == "Hi"
    assert protocol.asked(server.requests[0].body).limit == 4096
    assert not pauses


async def test_a_server_that_was_loading_is_asked_again(server, protocol, connect):
    server.routes = dict.fromkeys(ROUTES, plain(b"", 503))
    server.play(*[protocol.frames(["Hi"])] * 2)
    agent = Agent(connect())
    await agent.run("Go.")
    server.routes = protocol.context(900)
    await agent.run("Go.")
    assert [total <= 900 for total in totals(server, protocol)] == [False, True]


async def test_another_models_tokenizer_is_refused_at_every_turn(server, protocol, connect):
    server.routes = tokenising(protocol, TOKENIZERS["gpt2"]().encode)
    agent = Agent(connect())
    for _ in range(2):
        with pytest.raises(UserError, match=r"has another tokenizer.*Give tokenizer="):
            await agent.run("Go.")
    assert not server.requests


def test_a_copy_may_split_the_probe_differently_but_not_move_a_marker():
    tokenizer = tokenizer_with()
    probe, encode = TokenizerProbe(tokenizer, ["<|im_end|>"]), tokenizer.encode
    ids = encode(probe.text)
    by_character = [id_ for character in probe.text for id_ in encode(character)]
    for harmless in (ids, by_character, [tokenizer.bos_token_id, *encode(" " + probe.text)]):
        assert probe.misreading(harmless) is None
    assert probe.misreading([*ids[:-1], ids[-1] + 1])


def test_vocabularies_that_share_their_common_tokens_are_told_apart():
    probe = TokenizerProbe(llama3_for_transformers(), [])
    assert probe.misreading(TOKENIZERS["llama3"]().model.encode(probe.text)) is None
    assert probe.misreading(TOKENIZERS["qwen"]().encode(probe.text))
