"""OpenTelemetry spans: their names, their tree, and what they keep to themselves."""

import json
from typing import Annotated

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes
from pydantic import Field

from agentgrammar import Agent, AgentRunError, ApprovalRequired, ModelSettings, tool
from agentgrammar.agent.tracing import CAPTURE_CONTENT
from agentgrammar.models import Meant, ScriptedModel
from tests.scripts import call


@pytest.fixture
def spans(monkeypatch):
    exporter, provider = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    monkeypatch.delenv(CAPTURE_CONTENT, raising=False)
    return exporter.get_finished_spans


def look_up(key: str) -> str:
    with trace.get_tracer("application").start_as_current_span("query", record_exception=False):
        pass
    return {"secret key": "secret value"}[key]


def agent_for(key="secret key", tools=(look_up,)):
    turns = [f"<think>secret thought</think>{call('look_up', key=key)}", "secret answer"]
    settings = ModelSettings(seed=7)
    return Agent(ScriptedModel(turns), instructions="secret", tools=tools, model_settings=settings)


def written(spans):
    return "".join(span.to_json() for span in spans())


async def test_a_run_is_a_tree_of_spans_under_the_callers(spans):
    with trace.get_tracer("application").start_as_current_span("request") as request:
        async for event in agent_for().stream("secret prompt"):
            assert trace.get_current_span() is request
            last = event
    names = {span.context.span_id: span.name for span in spans()}
    assert sorted((s.name, names[s.parent.span_id]) for s in spans() if s.parent) == [
        ("chat", "invoke_agent"),
        ("chat", "invoke_agent"),
        ("execute_tool look_up", "invoke_agent"),
        ("invoke_agent", "request"),
        ("query", "execute_tool look_up"),
    ]
    turns = [span.attributes for span in spans() if span.name == "chat"]
    [run] = [span.attributes for span in spans() if span.name == "invoke_agent"]
    assert [turn["gen_ai.response.finish_reasons"] for turn in turns] == [("tool_call",), ("stop",)]
    assert turns[0]["gen_ai.request.seed"] == 7
    for kind in ("input_tokens", "output_tokens"):
        name, total = f"gen_ai.usage.{kind}", getattr(last.result.usage, kind)
        assert run[name] == sum(turn[name] for turn in turns) == total
    assert "secret" not in written(spans)


def test_content_is_recorded_when_asked_for_under_the_conventions_names(spans, monkeypatch):
    monkeypatch.setenv(CAPTURE_CONTENT, "true")
    agent_for().run_sync("secret prompt")
    attributes = {name: value for span in spans() for name, value in span.attributes.items()}
    assert attributes.keys() <= {str(name) for name in vars(gen_ai_attributes).values()}
    assert attributes["gen_ai.tool.call.result"] == "secret value"
    roles = [message["role"] for message in json.loads(attributes["gen_ai.input.messages"])]
    assert roles == ["user", "assistant", "tool"]
    assert "secret answer" in attributes["gen_ai.output.messages"]


def test_a_failure_is_marked_by_its_type_alone(spans):
    with pytest.raises(AgentRunError):
        agent_for("secret slip").run_sync("Go.")
    failed = {s.name: s.attributes["error.type"] for s in spans() if not s.status.is_ok}
    assert failed["execute_tool look_up"] == "KeyError"
    assert failed["invoke_agent"] == "AgentRunError"
    assert "secret" not in written(spans)


def test_an_overruled_value_and_the_call_after_it_are_marked_by_their_paths(spans):
    def send(euros: Annotated[int, Field(le=20)]): ...

    turns = [Meant(call("send", euros=987654321)), call("send", euros=20), "Sent."]
    Agent(ScriptedModel(turns), tools=[send]).run_sync("Go.")
    marks = {k: v for s in spans() for k, v in s.attributes.items() if k.startswith("agentgrammar")}
    assert marks == {
        "agentgrammar.overruled": ("send:euros",),
        "agentgrammar.after_overruled": ("euros",),
    }
    assert "987654321" not in written(spans)


@pytest.mark.parametrize(("is_remote", "kind"), [(False, "INTERNAL"), (True, "CLIENT")])
def test_a_turn_on_a_server_is_a_client_span(spans, monkeypatch, is_remote, kind):
    monkeypatch.setattr(ScriptedModel, "is_remote", is_remote)
    agent_for().run_sync("Go.")
    assert {span.kind.name for span in spans() if span.name == "chat"} == {kind}


def test_a_deferred_call_is_no_failure(spans):
    with pytest.raises(ApprovalRequired):
        agent_for(tools=[tool(look_up, requires_approval=True)]).run_sync("Go.")
    assert [(s.name, s.status.is_ok) for s in spans()] == [("chat", True), ("invoke_agent", True)]


async def test_leaving_a_run_ends_its_spans(spans):
    async with agent_for().stream("Go.") as events:
        await anext(events)
    assert [span.name for span in spans()] == ["chat", "invoke_agent"]


async def test_run_sync_keeps_the_callers_span_inside_a_running_loop(spans):
    with trace.get_tracer("application").start_as_current_span("cell"):
        agent_for().run_sync("Go.")
    assert len({span.context.trace_id for span in spans()}) == 1
