"""Saving, loading and converting conversations."""

import json
import pickle

import pytest

from agentgrammar import OutputTruncated, UserError
from agentgrammar.messages import (
    AssistantMessage,
    RecordedCall,
    SystemMessage,
    ToolMessage,
    UserMessage,
    from_json,
    from_openai,
    to_json,
    to_openai,
)

CONVERSATION = [
    SystemMessage("Be brief."),
    UserMessage("Größe?"),
    AssistantMessage("Checking.", (RecordedCall("call_1", "size", '{"n": 1.10}'),), "Hm."),
    ToolMessage("call_1", "size", "12"),
    AssistantMessage("12"),
]

# As the first release wrote it. It must load for ever.
VERSION_1 = """{"version": 1, "messages": [
  {"role": "system", "content": "Be brief."},
  {"role": "user", "content": "Größe?"},
  {"role": "assistant", "content": "Checking.", "thinking": "Hm.", "tool_calls": [
    {"tool_call_id": "call_1", "tool_name": "size", "arguments": "{\\"n\\": 1.10}"}]},
  {"role": "tool", "tool_call_id": "call_1", "tool_name": "size", "content": "12", "outcome": "ok"},
  {"role": "assistant", "content": "12", "thinking": "", "tool_calls": []}
]}"""


def test_the_saved_format_is_version_1():
    assert from_json(VERSION_1) == CONVERSATION
    assert json.loads(to_json(CONVERSATION)) == json.loads(VERSION_1)


def test_json_keeps_outcomes_and_any_text():
    messages = [*CONVERSATION[:3], ToolMessage("call_1", "size", "\x00\udcff🦜", "interrupted")]
    assert from_json(to_json(messages).encode()) == messages


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        ("{", "not JSON"),
        (None, "not JSON"),
        ("[]", "'version' and 'messages'"),
        ('{"version": 2, "messages": []}', "format version 2"),
        ('{"version": 1, "messages": [{"role": "user"}]}', "messages.0.user.content"),
        ('{"version": 1, "messages": [{"role": "user", "content": "", "image": 1}]}', "image"),
    ],
)
def test_a_bad_document_is_refused_with_the_reason(data, complaint):
    with pytest.raises(UserError, match=complaint):
        from_json(data)


def test_a_file_that_an_editor_saved_again_still_opens():
    marked = "\ufeff" + to_json(CONVERSATION) + "\r\n"
    for data in (marked, marked.encode(), marked.encode("utf-16-le")):
        assert from_json(data) == CONVERSATION


def test_openai_messages_round_trip():
    converted = to_openai(CONVERSATION)
    function = {"name": "size", "arguments": '{"n": 1.10}'}
    assert converted[2]["tool_calls"] == [
        {"id": "call_1", "type": "function", "function": function}
    ]
    assert converted[3] == {"role": "tool", "content": "12", "tool_call_id": "call_1"}
    assert from_openai(converted) == CONVERSATION


def test_openai_content_may_be_null_or_parts():
    parts = [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]
    messages = [{"role": "user", "content": parts}, {"role": "assistant", "content": None}]
    assert from_openai(messages) == [UserMessage("ab"), AssistantMessage("")]


def test_openai_refusals_and_reasoning_are_kept():
    messages = [
        {"role": "assistant", "content": None, "refusal": "No.", "function_call": None},
        {"role": "assistant", "content": [{"type": "refusal", "refusal": "No."}]},
        {"role": "assistant", "content": "Yes.", "refusal": None, "reasoning": "Hm."},
    ]
    refusal = AssistantMessage("No.")
    assert from_openai(messages) == [refusal, refusal, AssistantMessage("Yes.", thinking="Hm.")]


@pytest.mark.parametrize("convert", [to_json, to_openai, from_openai])
@pytest.mark.parametrize("messages", [None, VERSION_1, {"role": "user"}, UserMessage("Hi.")])
def test_a_conversation_must_be_a_list(convert, messages):
    with pytest.raises(UserError, match="must be a list"):
        convert(messages)


@pytest.mark.parametrize(
    ("message", "complaint"),
    [
        ({"role": "user", "content": [{"type": "image_url"}]}, "image_url"),
        ({"role": "tool", "tool_call_id": "x", "content": ""}, "no earlier call"),
        ({"role": "assistant", "function_call": {"name": "f"}}, "function_call"),
        ({"role": "assistant", "audio": {"id": "a"}}, "audio"),
        ({"content": ""}, "lacks the key 'role'"),
        ({"role": "narrator", "content": ""}, "narrator"),
    ],
)
def test_what_openai_messages_would_lose_is_refused(message, complaint):
    with pytest.raises(UserError, match=complaint):
        from_openai([message])


def test_an_error_keeps_its_messages_across_processes():
    error = pickle.loads(pickle.dumps(OutputTruncated("cut off", CONVERSATION)))
    assert (str(error), error.messages) == ("cut off", CONVERSATION)
