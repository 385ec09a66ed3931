"""The default protocol: what a turn may hold, and the events that it gives."""

import pytest
from pydantic import BaseModel

from agentgrammar import Agent, AgentRunError, ModelError, ModelSettings, OutputTruncated
from agentgrammar.events import (
    OutputDelta,
    TextDelta,
    ThinkingDelta,
    ToolCall,
    ToolCallDelta,
    ToolCallStart,
    ToolResult,
    TurnEnd,
)
from agentgrammar.messages import AssistantMessage
from agentgrammar.models import ScriptedModel
from agentgrammar.protocols import Answer, Plain, ThinkThenAct
from tests.scripts import array_of_calls, call, events_of, joined, only, tokenizer_with

TRICKY = 'é🦜 "}]</tool_call> <tool_call>\n</think>'


def echo(text: str) -> str:
    return text


def echo_all() -> str:
    return "all"


class Verdict(BaseModel):
    ok: bool


def agent_for(*turns, output_type=str, settings=None, **options):
    model = ScriptedModel(turns, **options)
    return Agent(model, tools=[echo, echo_all], output_type=output_type, model_settings=settings)


CALLS = {
    "hermes": call("echo", text=TRICKY) + "\n" + call("echo_all"),
    "smollm": array_of_calls(("echo", {"text": TRICKY}), ("echo_all", {})),
}


@pytest.mark.parametrize("dialect", CALLS)
async def test_a_turn_gives_its_events_in_order(dialect):
    agent = agent_for("Let me <look>.\n" + CALLS[dialect], "Done.", dialect=dialect)
    events = joined(await events_of(agent))
    assert [type(event) for event in events[:10]] == [
        TextDelta,
        *[ToolCallStart, ToolCallDelta, ToolCall] * 2,
        TurnEnd,
        ToolResult,
        ToolResult,
    ]
    assert only(TextDelta, events) == [TextDelta("Let me <look>."), TextDelta("Done.")]
    assert only(ToolResult, events) == [
        ToolResult("call_1", "echo", TRICKY, "ok"),
        ToolResult("call_2", "echo_all", "all", "ok"),
    ]
    assert events[-1].result.turns == [
        Plain(text="Let me <look>.", calls=only(ToolCall, events)),
        Plain(text="Done.", answer=Answer(value="Done.")),
    ]


@pytest.mark.parametrize(
    ("dialect", "output_type", "turns"),
    [
        (
            "hermes",
            str,
            [f"<think>\nÉ\n\nb\n</think>\n\nA <tool\n{CALLS['hermes']}\nB\n", "<t🦜\n"],
        ),
        ("smollm", str, [f"A <\n{CALLS['smollm']} B", "\n<tool_cal"]),
        ("hermes", Verdict, [CALLS["hermes"], '<think>É</think>\n\n{"ok": true}']),
        ("smollm", list[str], [CALLS["smollm"], '["<tool_call>", "🦜"]']),
    ],
)
async def test_events_are_the_same_for_any_chunking(dialect, output_type, turns):
    async def events(chunk_size):
        agent = agent_for(*turns, output_type=output_type, dialect=dialect, chunk_size=chunk_size)
        return [event.to_json() for event in joined(await events_of(agent))]

    whole = await events(None)
    for chunk_size in (1, 2, 3, 5, 7, 16):
        assert await events(chunk_size) == whole


@pytest.mark.parametrize("text", ["", "\n\n  spaced \n", "a <tool_call", "</tool_call>", "{}"])
def test_a_plain_answer_is_kept_exactly(text):
    assert agent_for(text, chunk_size=1).run_sync("Go.").output == text


async def test_a_trigger_means_nothing_while_thinking():
    thought = "Maybe " + call("echo_all") + "?"
    events = joined(await events_of(agent_for(f"<think>\n{thought}\n</think>\n\nNo.")))
    assert events[:2] == [ThinkingDelta(thought), TextDelta("No.")]
    assert events[-1].result.usage.tool_calls == 0


async def test_the_grammar_starts_inside_thinking_that_the_template_opened():
    agent = agent_for("Hm.\n</think>\n\nYes.", tokenizer=tokenizer_with("qwen3_thinking_2507"))
    assert (await events_of(agent))[:2] == [ThinkingDelta("Hm."), TextDelta("Yes.")]


async def test_a_typed_answer_streams_as_output():
    events = joined(await events_of(agent_for('{"ok": true}', output_type=Verdict, chunk_size=3)))
    assert events[0] == OutputDelta('{"ok": true}')
    assert events[-1].result.output == Verdict(ok=True)


@pytest.mark.parametrize(
    ("text", "output_type"),
    [
        (call("missing"), str),
        ("<tool_call> is a tag", str),
        ("Late <think>thought</think>", str),
        ('It is {"ok": true}', Verdict),
        ('{"ok": 1}', Verdict),
        ("\n3 of them" + call("echo_all"), int),
        ('{"ok": true}' + call("echo_all"), Verdict),
        (call("echo_all") + '{"ok": true}', Verdict),
    ],
)
def test_the_grammar_forbids(text, output_type):
    with pytest.raises(ModelError, match="the grammar forbids turn 1"):
        agent_for(text, output_type=output_type).run_sync("Go.")


async def test_prose_goes_with_calls_beside_a_typed_answer():
    agent = agent_for(f"Let me see.\n{call('echo_all')} Wait.", '{"ok": true}', output_type=Verdict)
    events = await events_of(agent)
    assert events[-1].result.turns == [
        Plain(text="Let me see.\n Wait.", calls=only(ToolCall, events)),
        Plain(answer=Answer(value=Verdict(ok=True))),
    ]


@pytest.mark.parametrize("most", [1, 2])
def test_prose_beside_a_number_may_hold_digits_around_as_many_calls_as_are_allowed(most):
    def run(calls):
        script = "Step 1." + f"{call('echo_all')} 2." * calls
        settings = ModelSettings(max_parallel_calls=most)
        return agent_for(script, "3", output_type=int, settings=settings).run_sync("Go.")

    first = run(most).turns[0]
    assert (first.text, len(first.calls)) == ("Step 1." + " 2." * most, most)
    with pytest.raises(ModelError, match="the grammar forbids turn 1"):
        run(most + 1)


def test_prose_is_no_typed_answer_so_it_is_kept_and_the_answer_is_asked_for():
    result = agent_for("It is fine.", '{"ok": true}', output_type=Verdict).run_sync("Go.")
    assert result.turns[0] == Plain(text="It is fine.")
    _, said, asked, _ = result.all_messages()
    assert (said.content, "as a JSON object" in asked.content) == ("It is fine.", True)
    with pytest.raises(ModelError, match="the grammar forbids turn 2"):
        agent_for("It is fine.", "It is.", output_type=Verdict).run_sync("Go.")
    with pytest.raises(ModelError, match="the grammar forbids turn 1"):
        Agent(ScriptedModel(["With no tools."]), output_type=Verdict).run_sync("Go.")


def test_a_model_untrained_on_tools_takes_a_guess_again_without_seeing_it():
    def look() -> bool: ...

    script = ["A guess.", array_of_calls(("look", {})), "It is.", '{"ok": true}']
    model = ScriptedModel(script, tokenizer=tokenizer_with())
    result = Agent(model, tools=[look], output_type=Verdict).run_sync("Go.")
    assert model.prompts[1] == model.prompts[0]
    assert [m.content for m in only(AssistantMessage, result.all_messages())] == ["", *script[2:]]


@pytest.mark.parametrize("nothing", ["", "\n\n", " "])
@pytest.mark.parametrize("protocol", [Plain, ThinkThenAct])
def test_thinking_with_nothing_after_it_is_no_answer(protocol, nothing):
    script = [f"<think>I should.</think>{nothing}", "<think>So.</think>Done."]
    assert Agent(ScriptedModel(script), protocol=protocol).run_sync("Go.").output == "Done."
    with pytest.raises(AgentRunError, match="no answer after it"):
        Agent(ScriptedModel(script), protocol=protocol, retries=0).run_sync("Go.")


def test_unfinished_thinking_is_no_answer():
    with pytest.raises(OutputTruncated):
        agent_for("<think>Hm").run_sync("Go.")


def test_thinking_has_a_budget():
    settings = ModelSettings(thinking_tokens=2)
    assert agent_for("<think>Hm.</think>Yes.", settings=settings).run_sync("Go.").output == "Yes."
    with pytest.raises(ModelError, match="over its budget of 2"):
        agent_for("<think>Well, let me see.</think>Yes.", settings=settings).run_sync("Go.")


@pytest.mark.parametrize(
    ("output_type", "answer", "form"),
    [(str, "Yes.", "in plain words."), (Verdict, '{"ok": true}', "as a JSON object.")],
)
def test_a_model_untrained_on_results_is_reminded_of_the_answers_form(output_type, answer, form):
    agent = agent_for(call("echo_all"), answer, output_type=output_type)
    agent.run_sync("Go.")
    assert agent.model.prompts[1].endswith(f"final answer {form}\n")
