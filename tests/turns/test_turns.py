"""A request gives events and a reply, with no agent and no function behind its tools."""

from contextlib import aclosing
from dataclasses import replace
from typing import Annotated

import pytest
from pydantic import BaseModel, Field

from agentgrammar import (
    Agent,
    Choices,
    ModelError,
    ModelSettings,
    ToolSpec,
    UnsupportedSchemaError,
    UserError,
    tool,
)
from agentgrammar.events import TextDelta, ToolCall, TurnEnd
from agentgrammar.messages import AssistantMessage, RecordedCall, ToolMessage, UserMessage
from agentgrammar.models import ScriptedModel
from agentgrammar.protocols import Answer, Tag
from agentgrammar.protocols import compiled as compiled_protocols
from agentgrammar.turns import Request, prepare
from tests.scripts import call, events_of, only

GO = [UserMessage("Go.")]
UNIQUE = {"type": "array", "uniqueItems": True}
ADD = ToolSpec("add", "Add.", {"properties": {"a": {"type": "integer"}}, "required": ["a"]})
TAG = ToolSpec("tag", "Tag.", {"properties": {"tags": UNIQUE}}, lenient=True)


async def reply_to(script, messages=GO, **request):
    turn = await prepare(ScriptedModel([script]), Request(messages, **request))
    return await turn.reply()


async def test_calls_are_validated_and_none_is_run():
    @tool
    def boom(n: int) -> None:
        raise AssertionError("it ran")

    script = "Well." + call("boom", n=1) + call("add", a=2)
    turn = await prepare(ScriptedModel([script]), Request(GO, tools=[boom.spec, ADD]))
    events = [event async for event in turn.events()]
    reply = await turn.reply()
    assert [reply.calls[0].args.n, reply.calls[1].args] == [1, {"a": 2}]
    assert only(ToolCall, events) == list(reply.calls)
    assert events[-1] == TurnEnd(reply.turn, reply.usage)
    assert (reply.stop_reason, reply.answer, reply.usage.tool_calls) == ("tool_calls", None, 2)
    assert reply.message.content == "Well."
    assert reply.message.tool_calls[1] == RecordedCall("call_2", "add", '{"a": 2}')


async def test_a_turn_has_the_events_and_the_prompt_of_an_agents_turn():
    def add(a: int) -> int:
        """Add."""
        return a

    script = ["<think>Hm.</think>" + call("add", a=2), "Two."]
    agent = Agent(ScriptedModel(script), tools=[add], instructions="Be brief.")
    request = Request(GO, tools=[tool(add).spec], instructions="Be brief.")
    turn = await prepare(ScriptedModel(script), request)
    events = [event async for event in turn.events()]
    assert events == (await events_of(agent))[: len(events)]
    assert turn.prompt.text == agent.model.prompts[0]


async def test_new_calls_get_ids_that_the_conversation_lacks():
    earlier = AssistantMessage(tool_calls=(RecordedCall("call_1", "add", "{}"),))
    messages = [*GO, earlier, ToolMessage("call_1", "add", "1")]
    reply = await reply_to(call("add", a=2), messages, tools=[ADD])
    assert reply.calls[0].tool_call_id == "call_2"


async def test_a_call_that_fails_its_lenient_schema_is_rejected_with_the_reason():
    reply = await reply_to(call("tag", tags=[1, 1]) + call("tag", tags=[1]), tools=[TAG])
    [rejected], [valid] = reply.rejected, reply.calls
    assert valid.args == {"tags": [1]}
    assert "tags: [1, 1] has non-unique" in rejected.reason
    assert rejected.message() == ToolMessage("call_1", "tag", rejected.reason, "retry")


@pytest.mark.parametrize(
    ("answer", "script", "value"),
    [
        (str, "Hello.", "Hello."),
        (list[int], "[1]", [1]),
        ({"definitions": {"n": {"type": "null"}}, "$ref": "#/definitions/n"}, "null", None),
        ({"allOf": [{"required": ["a"]}, {"type": "object"}, True]}, '{"a": 1}', {"a": 1}),
    ],
)
async def test_an_answer_is_a_type_or_a_schema(answer, script, value):
    reply = await reply_to(script, answer=answer, tools=[ADD])
    assert (reply.stop_reason, reply.answer) == ("stop", Answer(value=value))


async def test_a_lenient_answer_is_checked_afterwards_or_refused_by_path():
    turn = await prepare(ScriptedModel(["[1, 1]"]), Request(GO, answer=UNIQUE, lenient=True))
    assert [gap.path for gap in turn.unenforced["the answer"]] == ["#/uniqueItems"]
    reply = await turn.reply()
    assert reply.answer is None
    assert "non-unique" in reply.objection
    for schema, lenient, path in [
        (UNIQUE, False, "#/uniqueItems"),
        ({"items": {"$ref": "other.json"}}, True, "#/items/$ref"),
    ]:
        with pytest.raises(UnsupportedSchemaError) as caught:
            Request(GO, answer=schema, lenient=lenient)
        assert caught.value.path == path


async def test_a_turn_that_is_cut_off_keeps_its_complete_calls_and_has_no_end():
    script = call("add", a=1) + call("add", a=2)
    request = Request(GO, tools=[ADD], settings=ModelSettings(max_tokens=22))
    turn = await prepare(ScriptedModel([script]), request)
    assert not only(TurnEnd, [event async for event in turn.events()])
    reply = await turn.reply()
    assert (reply.stop_reason, reply.turn, reply.usage.output_tokens) == ("length", None, 22)
    assert [one.args for one in reply.calls] == [{"a": 1}]


@pytest.mark.parametrize(
    ("options", "script"),
    [
        ({"settings": ModelSettings(tool_choice="none")}, call("add", a=1)),
        ({"settings": ModelSettings(tool_choice="required")}, "Prose."),
        ({"settings": ModelSettings(tool_choice=["tag"])}, call("add", a=1)),
        ({"settings": ModelSettings(max_parallel_calls=1)}, call("add", a=1) * 2),
        ({"must_answer": True}, call("add", a=1)),
        ({"answer": bool, "prose": False}, "Prose."),
    ],
)
async def test_a_request_narrows_what_the_model_may_write(options, script):
    await reply_to(script, tools=[ADD, TAG], answer=options.get("answer", str))
    with pytest.raises(ModelError, match="the grammar forbids"):
        await reply_to(script, tools=[ADD, TAG], **options)


async def test_choices_are_computed_from_the_requests_deps():
    @tool
    def close(ticket: Annotated[str, Choices(lambda ctx: ctx.deps)]) -> None: ...

    for deps, offered in ((["T-1"], [["T-1"]]), ([], [])):
        turn = await prepare(ScriptedModel([]), Request(GO, tools=[close.spec], deps=deps))
        assert [t.parameters["properties"]["ticket"]["enum"] for t in turn.tools] == offered


async def test_a_protocol_is_compiled_again_only_if_it_or_the_answer_is_replaced(monkeypatch):
    class Noted(BaseModel):
        note: Annotated[str, Tag("<n>", "</n>", max_tokens=1), Field(description="why")]
        answer: Answer

    compiled, check = [], compiled_protocols.checked_parts
    monkeypatch.setattr(
        compiled_protocols, "checked_parts", lambda *a: compiled.append(a) or check(*a)
    )
    request = replace(Request(GO, protocol=Noted), messages=[UserMessage("Again.")])
    assert len(compiled) == 1
    turn = await prepare(ScriptedModel(["<n>Well</n>7"]), replace(request, answer=int))
    reply = await turn.reply()
    assert (reply.turn.note, reply.answer.value, reply.cuts) == ("Well", 7, ("note",))


async def test_a_turn_that_was_left_early_has_no_reply():
    turn = await prepare(ScriptedModel(["One two."], chunk_size=3), Request(GO))
    async with aclosing(turn.events()) as events:
        assert await anext(events) == TextDelta("One")
    assert turn.message() == AssistantMessage("One")
    with pytest.raises(UserError, match="closed before its end"):
        await turn.reply()


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"messages": []}, "at least one message"),
        ({"messages": "Hi."}, "must be a list"),
        ({"messages": [{"role": "user"}]}, "from_openai"),
        ({"tools": [tool(lambda: 1, name="f")]}, r"not a ToolSpec; a Tool has one as its \.spec"),
        ({"tools": [ADD, ADD]}, "two tools are named 'add'"),
        ({"instructions": None}, "instructions must be a str"),
        ({"settings": {"seed": 1}}, "settings must be a ModelSettings"),
        ({"settings": ModelSettings(tool_choice="required")}, "the request has no tools"),
        ({"tools": [ADD], "settings": ModelSettings(tool_choice=["sub"])}, r"names \['sub'\]"),
    ],
)
async def test_a_bad_request_is_refused(options, complaint):
    with pytest.raises(UserError, match=complaint):
        await prepare(ScriptedModel([]), Request(**{"messages": GO, **options}))
