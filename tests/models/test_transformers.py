"""`TransformersModel`, on SmolLM2-135M and on tiny random models that write whatever is allowed."""

import asyncio
import json
import threading
from datetime import date
from typing import Annotated, Literal

import jsonschema
import pytest
from pydantic import BaseModel, Field

from agentgrammar import (
    Agent,
    ModelError,
    ModelSettings,
    OutputTruncated,
    UsageLimits,
    UserError,
    tool,
)
from agentgrammar.events import ThinkingDelta, ToolCall
from agentgrammar.messages import UserMessage
from agentgrammar.models import TransformersModel
from agentgrammar.turns import Request, prepare
from tests.models.networks import tiny_network
from tests.scripts import SMALL_MODEL, events_of, only, tokenizer_with


class Guest(BaseModel):
    name: Annotated[str, Field(max_length=8)]
    age: Annotated[int, Field(ge=0, le=120)]


@tool
def weather(city: Literal["Paris", "Oslo"], days: Annotated[int, Field(ge=1, le=7)]) -> str:
    """The forecast."""
    return "sunny"


@tool
def book(guest: Guest, day: date) -> str:
    """Book a room."""
    return "booked"


@tool
def track(code: Annotated[str, Field(pattern=r"^[A-Z]{2}-[0-9]{3}$")], fast: bool = False) -> str:
    """Track a parcel."""
    return "on its way"


TOOLS = {declared.name: declared for declared in (weather, book, track)}
QUESTIONS = ["Weather in Oslo?", "Book Ada, 36, for 2031-05-17.", "Where is parcel AB-123?"]


def check_the_one_call(messages):
    """It passed Pydantic and ran, and the jsonschema package agrees that it is valid."""
    [call], result = messages[1].tool_calls, messages[2]
    schema, formats = TOOLS[call.tool_name].parameters, jsonschema.FormatChecker()
    jsonschema.validate(json.loads(call.arguments), schema, format_checker=formats)
    assert result.outcome == "ok"


async def checked_run(model, **settings):
    """The events of one forced call and a typed answer."""
    agent = Agent(model, tools=TOOLS.values(), output_type=Guest, retries=0)
    settings = ModelSettings(tool_choice="required", max_tokens=300, **settings)
    events = await events_of(agent, model_settings=settings, usage_limits=UsageLimits(tool_calls=1))
    messages = events[-1].result.all_messages()
    check_the_one_call(messages)
    jsonschema.validate(json.loads(messages[-1].content), Guest.model_json_schema())
    return events


class TestSmolLM2:
    @pytest.fixture(scope="class")
    @classmethod
    def model(cls):
        with TransformersModel(SMALL_MODEL, dtype="float32") as model:  # the same on any CPU
            yield model

    async def test_at_a_high_temperature_a_call_is_valid_or_else_held_up(self, model):
        async def reply_to(question, seed):
            settings = ModelSettings(
                temperature=2.0,
                seed=seed,
                tool_choice="required",
                max_parallel_calls=1,
                max_tokens=80,
            )
            specs = [declared.spec for declared in TOOLS.values()]
            request = Request([UserMessage(question)], tools=specs, settings=settings)
            return await (await prepare(model, request)).reply()

        replies = await asyncio.gather(*map(reply_to, QUESTIONS * 2, range(6)))
        for reply in replies:
            for call in reply.message.tool_calls:
                schema, formats = TOOLS[call.tool_name].parameters, jsonschema.FormatChecker()
                judge = jsonschema.Draft202012Validator(schema, format_checker=formats)
                is_valid = judge.is_valid(json.loads(call.arguments))
                assert (bool(reply.calls), bool(reply.overruled)) == (is_valid, not is_valid)
        assert any(reply.calls for reply in replies)

    def test_at_a_high_temperature_the_answer_validates(self, model):
        agent = Agent(model, output_type=Guest, retries=0)
        result = agent.run_sync("Ada is 36.", model_settings=ModelSettings(temperature=2.0, seed=0))
        jsonschema.validate(
            json.loads(result.all_messages()[-1].content), Guest.model_json_schema()
        )

    def test_it_answers_in_prose_and_stops(self, model):
        result = Agent(model).run_sync("What is the capital of France? Answer in one sentence.")
        assert "Paris" in result.output


@pytest.fixture(scope="module")
def network():
    return tiny_network()


@pytest.fixture(scope="module")
def model(network):
    with TransformersModel(network, tokenizer=tokenizer_with()) as model:
        yield model


async def test_a_model_that_writes_at_random_still_makes_valid_calls(model):
    runs = [await checked_run(model, temperature=1, seed=seed) for seed in range(6)]
    assert len({only(ToolCall, events)[0].tool_name for events in runs}) > 1


async def test_hermes_with_added_tokens_and_a_thinking_budget():
    tokenizer = tokenizer_with("qwen3_thinking_2507")
    with TransformersModel(tiny_network("qwen3", tokenizer), tokenizer=tokenizer) as model:
        events = await checked_run(model, temperature=1, seed=0, thinking_tokens=5)
    assert 0 < len(only(ThinkingDelta, events)) <= 2 * 6


async def test_a_seeded_run_is_the_same_alone_or_among_others(model):
    agent = Agent(model, output_type=Guest)

    async def output(seed):
        settings = ModelSettings(temperature=1, seed=seed)
        return (await agent.run("Go.", model_settings=settings)).output

    alone = [await output(seed) for seed in range(3)]
    assert await asyncio.gather(*map(output, range(3))) == alone
    assert alone[0] != alone[1]


async def test_circuits_compile_while_the_prompt_is_read_and_then_serve_masks(network):
    with (
        TransformersModel(network, tokenizer=tokenizer_with()) as model,
        network.register_forward_hook(lambda *_: model.engine.wait()),  # a slow forward pass
    ):
        with pytest.raises(OutputTruncated):
            await Agent(model).run("Go.", model_settings=ModelSettings(max_tokens=2))
        stats, timings = model.engine.stats(), model.timings()
    assert min(stats.native_fragments, stats.native_masks) > 0
    assert min(timings.engine_seconds, timings.model_seconds) > 0


def test_the_context_bounds_the_prompt_and_the_reply():
    network = tiny_network(max_position_embeddings=40)
    with TransformersModel(network, tokenizer=tokenizer_with()) as model:
        with pytest.raises(ModelError, match=r"prompt has \d+ tokens.*holds 40") as caught:
            Agent(model).run_sync("word " * 50)
        assert len(caught.value.messages) == 1
        with pytest.raises(OutputTruncated, match="context"):
            Agent(model).run_sync("Go.")


def test_an_agent_loads_a_folder_once_and_closing_ends_the_thread(network, tmp_path):
    network.save_pretrained(tmp_path)
    tokenizer_with().save_pretrained(tmp_path)
    before = set(threading.enumerate())
    agent = Agent(tmp_path, output_type=bool)
    assert asyncio.run(agent.run("Go.")).output in (True, False)
    assert agent.model.timings().model_seconds > 0
    agent.model.close()
    agent.model.close()
    assert not [t for t in set(threading.enumerate()) - before if "agentgrammar" in t.name]
    with pytest.raises(UserError, match="has been closed"):
        agent.run_sync("Go.")


def test_a_model_that_cannot_be_had_is_a_clear_error(network, tmp_path):
    tokenizer, broken = tokenizer_with(), tiny_network()
    broken.lm_head.half()
    for load, complaint in [
        (lambda: TransformersModel(tmp_path / "missing"), "can't load the model"),
        (lambda: TransformersModel(tmp_path, tokenizer=tokenizer), "can't load the model"),
        (lambda: TransformersModel("no/such-model", local_files_only=True), "'no/such-model'"),
        (lambda: TransformersModel(network), "needs its tokenizer="),
        (lambda: TransformersModel(network, tokenizer=tokenizer, dtype="auto"), "dtype can't"),
        (lambda: TransformersModel(network.model, tokenizer=tokenizer), "causal language model"),
        (lambda: TransformersModel(broken, tokenizer=tokenizer), "can't decode"),
        (lambda: TransformersModel("any", max_batch_size=0), "max_batch_size must be"),
        (lambda: TransformersModel("any", kv_cache_bytes=1e9), "kv_cache_bytes must be"),
        (lambda: TransformersModel("any", kv_cache_bytes=None), "can't be None"),
    ]:
        with pytest.raises(UserError, match=complaint):
            load()


def test_code_that_comes_with_a_model_runs_only_if_the_user_asks(tmp_path):
    ran = tmp_path / "ran"
    (tmp_path / "custom.py").write_text(f"open({str(ran)!r}, 'w').close()")
    classes = {"AutoConfig": "custom.Config", "AutoModelForCausalLM": "custom.Model"}
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": classes}))
    with pytest.raises(UserError, match="trust_remote_code"):
        TransformersModel(tmp_path, tokenizer=tokenizer_with())
    assert not ran.exists()
