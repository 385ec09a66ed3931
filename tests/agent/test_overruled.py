"""No tool runs, and no answer is returned unmarked, with a value that the model didn't mean."""

import json
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from agentgrammar import (
    Agent,
    AgentRunError,
    ApprovalRequired,
    Choices,
    ModelError,
    ModelSettings,
    Nearest,
    UsageLimits,
    messages,
    tool,
)
from agentgrammar.dialects import named_dialect
from agentgrammar.events import Overruled, ToolCall, ToolResult, TurnEnd
from agentgrammar.models import Meant, ScriptedModel
from agentgrammar.protocols import Answer, Tag
from tests.scripts import call, events_of, only

ENCODINGS = ["hermes", "qwen3_coder", "glm4_7", "deepseek_v4_1", "gemma4", "lfm2", "lfm2_raw"]
TOO_MUCH = Meant(call("transfer", euros=7500))
OVERRULED = Overruled(
    tool_name="transfer",
    path="euros",
    kind="number",
    rule="must be a whole number and at most 2000",
    written="7500",
)


@pytest.fixture
def ran():
    return []


@pytest.fixture
def transfer(ran):
    @tool(retries=0, requires_approval=True)
    def transfer(euros: Annotated[int, Field(le=2000)]) -> str:
        ran.append(euros)
        return "Sent."

    return transfer


@pytest.mark.parametrize("dialect", ENCODINGS)
async def test_an_overruled_call_goes_back_unrun_and_unasked_and_spends_no_retry(
    transfer, ran, dialect
):
    script = [Meant(named_dialect(dialect).calls.write([("transfer", {"euros": 7500})])), "No."]
    agent = Agent(ScriptedModel(script, dialect=dialect), tools=[transfer])
    events = await events_of(agent, approve=lambda call, ctx: pytest.fail("it was offered"))
    [result], run = only(ToolResult, events), events[-1].result
    assert (ran, only(ToolCall, events), run.output, run.withdrawn) == ([], [], "No.", ())
    assert result.overruled == only(TurnEnd, events)[0].overruled == run.overruled == (OVERRULED,)
    assert result.outcome == "retry"
    assert "at most 2000, so 7500 is not allowed" in result.content
    assert "not substitute" in result.content
    assert json.loads(result.to_json())["overruled"][0]["written"] == "7500"


def test_a_plain_script_that_breaks_a_bound_is_still_an_error(transfer):
    with pytest.raises(ModelError, match="the grammar forbids turn 1"):
        Agent(ScriptedModel([TOO_MUCH.text]), tools=[transfer]).run_sync("Go.")
    with pytest.raises(ModelError, match="the grammar forbids turn 1"):
        Agent(ScriptedModel([Meant(call("transfer", euros="x"))]), tools=[transfer]).run_sync("Go.")


@pytest.mark.parametrize("same_turn", [False, True])
def test_a_later_call_to_the_tool_is_marked_for_its_approver(transfer, same_turn):
    later, seen = call("transfer", euros=2000), []
    script = [Meant(TOO_MUCH.text + later)] if same_turn else [TOO_MUCH, later]
    agent = Agent(ScriptedModel([*script, "Sent.", later, "Sent."]), tools=[transfer])
    for _ in range(2):
        agent.run_sync("Go.", approve=lambda call, ctx: not seen.append(call.after_overruled))
    assert seen == [(OVERRULED,), ()]


def test_the_mark_survives_a_deferral_through_saved_messages(transfer):
    agent = Agent(ScriptedModel([TOO_MUCH, call("transfer", euros=2000), "No."]), tools=[transfer])
    with pytest.raises(ApprovalRequired) as paused:
        agent.run_sync("Go.")
    seen, saved = [], messages.from_json(messages.to_json(paused.value.messages))
    agent.run_sync(message_history=saved, approve=lambda call, ctx: bool(seen.append(call)))
    assert seen == paused.value.pending
    assert seen[0].after_overruled == (OVERRULED,)


def test_a_tool_that_is_overruled_again_is_withdrawn_and_the_model_answers(transfer, ran):
    model = ScriptedModel([Meant(TOO_MUCH.text * 2), TOO_MUCH, "The most is 2000."])
    agent = Agent(model, tools=[transfer], model_settings=ModelSettings(tool_choice="required"))
    result = agent.run_sync("Go.")
    assert (result.output, result.withdrawn, ran) == ("The most is 2000.", ("transfer",), [])
    assert ['"parameters"' in prompt for prompt in model.prompts] == [True, True, False]


def test_choosing_a_near_member_that_was_never_shown_is_no_substitution():
    skus = [f"{colour}-{n}" for colour in ("red", "blue", "green") for n in range(500)]

    def stock(sku: Annotated[str, Choices(skus, show=2)]) -> int:
        return 1

    meant = [Meant(call("stock", sku=sku)) for sku in ("Blue 317", "green42")]
    script = [meant[0], call("stock", sku="blue-317"), meant[1], call("stock", sku="red-1"), "Ok."]
    result = Agent(ScriptedModel(script), tools=[stock]).run_sync("Go.")
    first, second = result.overruled
    assert (first.nearest[0], second.nearest[0], len(first.nearest)) == ("blue-317", "green-42", 2)
    assert '"blue-317"' in result.all_messages()[2].content
    assert [result.turns[n].calls[0].after_overruled for n in (1, 3)] == [(), (second,)]
    assert result.withdrawn == ()


class Box(BaseModel):
    tags: Annotated[list[str], Field(max_length=1)]


def test_fields_that_opt_in_take_an_allowed_value_and_say_so():
    Size = Literal["S", "M"]

    def pack(
        count: Annotated[int, Nearest(), Field(le=9)],
        size: Annotated[Size, Nearest()] | None,
        box: Annotated[Box, Nearest()],
        spare: Size = "S",
    ) -> str:
        return f"{count} {size} {box.tags}"

    meant = call("pack", count=75, size="XL", box={"tags": ["a", "b"]})
    forced = call("pack", count=75, size="M", box={"tags": ["a"]})
    other = Meant(call("pack", count=1, size=None, box={"tags": []}, spare="XL"))
    model = ScriptedModel([Meant(meant, forced=forced), other, "Done."])
    result = Agent(model, tools=[pack]).run_sync("Go.")
    assert result.all_messages()[2].content == "9 M ['a']"
    marks = [(one.path, one.forced) for one in result.overruled]
    assert marks == [("count", True), ("size", True), ("box.tags", True), ("spare", False)]
    assert "agentgrammar" not in model.prompts[0]


class Guest(BaseModel):
    name: Annotated[str, Field(max_length=4)] = ""
    age: Annotated[int, Field(le=120)] = 0
    room: Literal["single", "double"] = "single"


def answer_to(*script, retries=0, output_type=Guest, **options):
    agent = Agent(ScriptedModel(script), output_type=output_type, retries=retries)
    return agent.run_sync("Go.", **options)


def test_a_bent_number_in_an_answer_is_a_failed_validation():
    with pytest.raises(AgentRunError, match=r"(?s)out of retries.*at most 120, so 150"):
        answer_to(Meant('{"age": 150}'))
    result = answer_to(Meant('{"age": 150}'), '{"age": 50}', retries=1)
    assert (result.output.age, [one.forced for one in result.overruled]) == (50, [False])


LONG = Meant('{"name": "Adelaide"}', forced='{"name": "Adel"}')


def test_a_string_gets_one_free_retry_and_is_then_returned_marked():
    cut, shortened = answer_to(LONG, LONG), answer_to(LONG, '{"name": "Ada"}')
    assert (cut.output.name, [one.forced for one in cut.overruled]) == ("Adel", [False, True])
    assert (shortened.output.name, [one.forced for one in shortened.overruled]) == ("Ada", [False])
    last = answer_to(LONG, usage_limits=UsageLimits(turns=1))
    assert (last.output.name, [one.forced for one in last.overruled]) == ("Adel", [True])


def test_a_closed_set_in_an_answer_is_a_forced_choice_and_is_marked():
    result = answer_to(Meant('{"age": 3, "room": "suite"}', forced='{"age": 3, "room": "single"}'))
    [one] = result.overruled
    assert (result.output.room, one.path, one.kind, one.forced) == (
        "single",
        "room",
        "choice",
        True,
    )


def test_a_json_section_is_judged_like_an_answer():
    class Rated(BaseModel):
        score: Annotated[int, Field(le=5), Tag("Score: ", "\n")]
        answer: Answer

    script = [Meant("Score: 10\nGreat."), "Score: 5\nGreat."]
    result = Agent(ScriptedModel(script), protocol=Rated).run_sync("Go.")
    assert [(one.path, one.written) for one in result.overruled] == [("score", "10")]
    assert [turn.score for turn in result.turns] == [None, 5]


@pytest.mark.parametrize("dialect", ENCODINGS)
def test_arguments_come_in_any_order_unless_declared_order_is_asked_for(dialect):
    def tail(log: str, skip: int = 0, count: int = 50) -> str:
        return f"{log} {skip} {count}"

    def run(*keys, **settings):
        calls = named_dialect(dialect).calls
        parts = [calls.arguments.write({key: "app" if key == "log" else 5}) for key in keys]
        braces = parts[0].startswith("{")
        comma = "," if braces or "=" in parts[0][:6] else ""
        body = comma.join(part[1:-1] if braces else part for part in parts)
        script = [calls.write([("tail", f"{{{body}}}" if braces else body)]), "Done."]
        agent = Agent(ScriptedModel(script, dialect=dialect), tools=[tail])
        return agent.run_sync("Go.", model_settings=ModelSettings(**settings)).all_messages()[2]

    assert run("skip", "count", "log").content == "app 5 5"
    for keys, settings in [
        (["skip", "log"], {"argument_order": "declared"}),
        (["skip"], {}),
        (["log", "skip", "skip"], {}),
    ]:
        with pytest.raises(ModelError, match="the grammar forbids"):
            run(*keys, **settings)


def test_an_answers_keys_keep_their_declared_order():
    with pytest.raises(ModelError, match="the grammar forbids"):
        answer_to('{"age": 3, "name": "Ada"}')
