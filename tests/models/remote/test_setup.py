"""Making a remote model: its arguments, tokenizer and client, and what every request holds."""

import asyncio
import json
import subprocess
import sys

import httpx
import pytest

from agentgrammar import Agent, ModelError, ModelSettings, UserError
from agentgrammar.models import LlamaCppModel, SGLangModel, VLLMModel
from tests.models.remote.stand_in import PROTOCOLS, plain
from tests.scripts import SMALL_MODEL, tokenizer_with

one_protocol = pytest.mark.parametrize("protocol", [PROTOCOLS["vllm"]], ids=["vllm"])


def parameters_of(request):
    return request.body.get("sampling_params", request.body)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A model's small files, with settings for sampling and a second stop token."""
    path = tmp_path_factory.mktemp("model")
    tokenizer_with().save_pretrained(path)
    config = {"do_sample": True, "temperature": 0.6, "top_k": 20, "eos_token_id": [0, 2]}
    (path / "generation_config.json").write_text(json.dumps(config))
    return path


def test_a_run_imports_no_torch(server, folder):
    server.play(PROTOCOLS["vllm"].frames(["Hi"]))
    program = f"""
import sys
from agentgrammar import Agent
from agentgrammar.models import LlamaCppModel, SGLangModel, VLLMModel
print(Agent(VLLMModel({server.url!r}, model={str(folder)!r})).run_sync("Go.").output)
print("torch" in sys.modules)
"""
    ran = subprocess.run([sys.executable, "-Werror", "-c", program], capture_output=True, text=True)
    assert (ran.stdout, ran.stderr) == ("Hi\nFalse\n", "")


def test_special_tokens_are_asked_for(server, protocol, connect):
    server.play(protocol.frames(["Hi"]))
    Agent(connect()).run_sync("Go.")
    sent = parameters_of(server.requests[0])
    if protocol.model is LlamaCppModel:
        assert {"<tool_call>", "<|im_start|>"} <= set(sent["preserved_tokens"])
        assert "<|im_end|>" not in sent["preserved_tokens"]
    else:
        assert sent["skip_special_tokens"] is sent["spaces_between_special_tokens"] is False
        assert sent["stop_token_ids"] == [2]


def test_sampling_is_that_of_a_local_model(server, protocol, connect, folder):
    server.play(*[protocol.frames(["Hi"])] * 3)
    Agent(connect()).run_sync("Go.")
    agent = Agent(connect(tokenizer=folder))
    agent.run_sync("Go.")
    agent.run_sync("Go.", model_settings=ModelSettings(top_k=5, top_p=0.5, seed=2**70 + 2**40))
    sent = [parameters_of(request) for request in server.requests]
    keeps_all = 0 if protocol.model is LlamaCppModel else -1
    assert [
        [each[name] for name in ("temperature", "top_k", "top_p", "min_p")] for each in sent
    ] == [
        [0, keeps_all, 1, 0],
        [0.6, 20, 1, 0],
        [0.6, 5, 0.5, 0],
    ]
    seeds = [each.get("seed", each.get("sampling_seed")) for each in sent]
    assert seeds[:2] == [None, None]
    assert 0 <= seeds[2] < (2**32 - 1 if protocol.model is LlamaCppModel else 2**63)
    assert sent[1].get("stop_token_ids", [0, 2]) == [0, 2]


@one_protocol
def test_the_chat_template_takes_variables(server, protocol, connect):
    server.play(protocol.frames(["Hi"]))
    Agent(connect(chat_template_kwargs={"enable_thinking": False})).run_sync("Go.")
    prompt = tokenizer_with("qwen3").decode(server.requests[0].body["prompt"])
    assert prompt.endswith("<think>\n\n</think>\n\n")


async def test_the_server_says_which_tokenizer_to_load(server, folder):
    cards = [{"id": "prod", "root": str(folder)}, {"id": "sql", "root": "/lora", "parent": "prod"}]
    server.routes = {
        "/v1/models": plain({"data": cards}),
        "/get_model_info": plain({"model_path": "/weights", "tokenizer_path": str(folder)}),
        "/props": plain({"model_alias": SMALL_MODEL, "model_path": "/weights.gguf"}),
    }
    models = [
        VLLMModel(server.url + "/v1/"),
        VLLMModel(server.url, model="sql"),
        SGLangModel(server.url),
        LlamaCppModel(server.url),
    ]
    assert [model.name for model in models] == ["prod", "sql", str(folder), SMALL_MODEL]
    paths = [request.path for request in server.questions]
    assert paths == ["/v1/models", "/v1/models", "/get_model_info", "/props"]
    server.play(PROTOCOLS["vllm"].frames(["Hi"]))
    async with models[1] as model:
        await Agent(model).run("Go.")
    assert server.requests[-1].body["model"] == "sql"


@pytest.mark.parametrize(
    ("kind", "options", "reply", "error", "expected"),
    [
        (LlamaCppModel, {}, plain({"model_alias": "m.gguf"}), UserError, "m.gguf.*Give tokenizer="),
        (VLLMModel, {"model": "typo"}, plain({"data": [{"id": "prod"}]}), UserError, "only.*prod"),
        (VLLMModel, {}, plain({"data": 5}), UserError, "Give tokenizer="),
        (SGLangModel, {}, plain(b"Not Found", 404), ModelError, "404.*tokenizer="),
    ],
)
def test_a_server_that_names_no_tokenizer(server, kind, options, reply, error, expected):
    server.routes = dict.fromkeys(["/v1/models", "/get_model_info", "/props"], reply)
    with pytest.raises(error, match=expected):
        kind(server.url, **options)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"base_url": "localhost:8000"}, "base_url must be"),
        ({"base_url": None}, "base_url must be"),
        ({"base_url": "http://me:s3cret@127.0.0.1"}, "can't hold a password"),
        ({"base_url": "http://127.0.0.1/?key=s3cret"}, "can't hold a password"),
        ({"api_key": "s3cret\nX-Other: 1"}, "api_key must be"),
        ({"api_key": "s3creté"}, "api_key must be"),
        ({"http_client": object()}, "httpx.AsyncClient"),
        ({"model": 7}, "model must be"),
        ({"dialect": "no such"}, "no such"),
        ({"tokenizer": 7}, "tokenizer must be"),
    ],
)
def test_bad_arguments_are_refused_without_quoting_secrets(server, options, expected):
    with pytest.raises(UserError, match=expected) as raised:
        VLLMModel(**{"base_url": server.url, "tokenizer": tokenizer_with(), **options})
    assert "s3cret" not in str(raised.value)


def test_a_folder_with_no_tokenizer_is_refused(server, tmp_path):
    with pytest.raises(UserError, match="can't load a tokenizer"):
        VLLMModel(server.url, tokenizer=tmp_path)


async def test_turns_and_runs_share_a_connection(server, protocol, connect):
    server.play(*[protocol.frames(["Hi"])] * 3)
    agent = Agent(connect())
    for _ in range(3):
        await agent.run("Go.")
    assert len({request.port for request in server.requests}) == 1


@one_protocol
@pytest.mark.parametrize("make_client", [lambda: None, httpx.AsyncClient], ids=["own", "given"])
def test_one_model_serves_several_event_loops(server, protocol, connect, make_client):
    server.play(*[protocol.frames(["Hi"])] * 3)
    agent = Agent(connect(http_client=make_client()))
    outputs = [agent.run_sync("Go."), asyncio.run(agent.run("Go.")), agent.run_sync("Go.")]
    assert [result.output for result in outputs] == ["Hi"] * 3


@one_protocol
async def test_a_callers_client_is_used_and_left_open(server, protocol, connect):
    server.play(protocol.frames(["Hi"]))
    async with httpx.AsyncClient(headers={"X-Team": "blue"}) as client:
        async with connect(http_client=client) as model:
            await Agent(model).run("Go.")
        assert not client.is_closed
    assert server.requests[0].headers["X-Team"] == "blue"
    with pytest.raises(ModelError, match="client has been closed"):
        await Agent(connect(http_client=client)).run("Go.")
