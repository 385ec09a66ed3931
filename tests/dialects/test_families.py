"""The spellings that no template in trl shows, how each family frames a turn, and one's own."""

import re
from pathlib import Path
from typing import Annotated

import pytest
from pydantic import BaseModel

from agentgrammar import Agent, ModelError, ModelSettings, UserError, tool
from agentgrammar.dialects import (
    CallFormat,
    Channels,
    Dialect,
    GemmaArguments,
    PythonArguments,
    XmlArguments,
)
from agentgrammar.dialects.families import DIALECTS
from agentgrammar.models import ScriptedModel
from agentgrammar.protocols import Answer, Tag, Think, ToolCall
from tests.dialects.templates import template_writing, with_template

JSON = '{"city": "Paris", "n": 2}'
DSML = (
    '<｜DSML｜invoke name="f">\n'
    '<｜DSML｜parameter name="city" string="true">Paris</｜DSML｜parameter>\n'
    '<｜DSML｜parameter name="n" string="false">2</｜DSML｜parameter>\n</｜DSML｜invoke>\n'
)
ANALYSIS = "<|channel|>analysis<|message|>plan<|end|><|start|>assistant"
FINAL = "<|channel|>final<|message|>"
SPELLINGS = [
    ("exaone", f'<tool_call>{{"name": "f", "arguments": {JSON}}}</tool_call>'),
    ("llama3", f'<|python_tag|>{{"name": "f", "parameters": {JSON}}}<|eom_id|>'),
    ("llama3", f'{{"type": "function", "name": "f", "parameters": {JSON}}}'),
    ("llama4", '[f(city="Paris", n=2)]'),
    ("mistral", f"[THINK]plan[/THINK][TOOL_CALLS]f[CALL_ID]a1b2c3d4e[ARGS]{JSON}"),
    ("mistral_nemo", f'[TOOL_CALLS][{{"name": "f", "arguments": {JSON}, "id": "a1b2c3d4e"}}]'),
    ("mistral_7b", f'[TOOL_CALLS] [{{"name": "f", "arguments": {JSON}}}]'),
    (
        "harmony",
        f"{ANALYSIS}<|channel|>commentary to=functions.f <|constrain|>json<|message|>{JSON}",
    ),
    ("harmony", f"<|channel|>commentary to=functions.f<|constrain|>json<|message|>{JSON}<|call|>"),
    ("deepseek_v3_2", f"\n\n<｜DSML｜function_calls>\n{DSML}</｜DSML｜function_calls>"),
    ("deepseek_v4", f"<think>plan</think>\n\n<｜DSML｜tool_calls>\n{DSML}</｜DSML｜tool_calls>"),
    (
        "kimi_k2",
        "<think></think><|tool_calls_section_begin|><|tool_call_begin|>functions.f:12"
        f"<|tool_call_argument_begin|>{JSON}<|tool_call_end|><|tool_calls_section_end|>",
    ),
    (
        "minimax_m2",
        '<think>plan\n</think>\n\n\n<minimax:tool_call>\n<invoke name="f">\n<parameter name="city">'
        'Paris</parameter>\n<parameter name="n">2</parameter>\n</invoke>\n</minimax:tool_call>',
    ),
    (
        "function_gemma",
        "<start_function_call>call:f{city:<escape>Paris<escape>,n:2}<end_function_call>",
    ),
]


def f(city: str, n: int) -> str:
    return city * n


class Person(BaseModel):
    name: str


def run(dialect, *turns, tool_choice=None, output_type=str, tokenizer=None):
    model = ScriptedModel(turns, dialect=dialect, tokenizer=tokenizer, chunk_size=1)
    settings = ModelSettings(tool_choice=tool_choice)
    return Agent(model, tools=[f], output_type=output_type, model_settings=settings).run_sync("Go.")


def answer(dialect, text):
    return (dialect.channels.answer if dialect.channels else "") + text


@pytest.mark.parametrize("tool_choice", ["auto", "required"])
@pytest.mark.parametrize(("name", "turn"), SPELLINGS)
def test_a_published_spelling_is_read(name, turn, tool_choice):
    first = run(name, turn, answer(DIALECTS[name], "Done."), tool_choice=tool_choice).turns[0]
    assert [call.args.model_dump() for call in first.calls] == [{"city": "Paris", "n": 2}]
    assert first.text == ""


@pytest.mark.parametrize("dialect", DIALECTS.values(), ids=DIALECTS)
def test_every_dialect_calls_and_gives_a_typed_answer(dialect):
    count = 2 if dialect.calls.parallel else 1
    turn = dialect.calls.write([("f", {"city": "Paris", "n": 2})] * count)
    result = run(dialect, turn, answer(dialect, '{"name": "f"}'), output_type=Person)
    assert (result.usage.tool_calls, result.output) == (count, Person(name="f"))
    with pytest.raises(ModelError, match="the grammar forbids"):
        run(dialect, dialect.calls.write([("g", {"city": "Paris", "n": 2})]))


@pytest.mark.parametrize(
    ("name", "call", "begin", "end"),
    [
        (
            "llama4",
            '{{ f.name }}({% for k in f.arguments %}{{ k }}="{{ f.arguments[k] }}"'
            "{{ '' if loop.last else ', ' }}{% endfor %})",
            "[",
            "]",
        ),
        (
            "mistral",
            "[TOOL_CALLS]{{ f.name }}[CALL_ID]{{ c.id }}[ARGS]{{ f.arguments | tojson }}",
            "",
            "",
        ),
        ("mistral_7b", '{{ (f | tojson)[:-1] }}, "id": "{{ c.id }}"}', "[TOOL_CALLS] [", "]"),
    ],
)
def test_a_template_in_the_manner_of_a_family_is_recognised(name, call, begin, end):
    tokenizer = with_template(template_writing(call, begin, end))
    assert ScriptedModel([], tokenizer=tokenizer).dialect.name == name


class PlanThenAct(BaseModel):
    thinking: Annotated[str, Think()]
    plan: Annotated[str, Tag("<plan>", "</plan>")]
    action: list[ToolCall] | Answer


@pytest.mark.parametrize("dialect", DIALECTS.values(), ids=DIALECTS)
def test_one_protocol_runs_in_every_dialect(dialect):
    plan = "<plan>Ask.</plan>"
    if channels := dialect.channels:
        plan = channels.prose + plan + channels.end + channels.start
    opening = f"{dialect.think_begin}Hm.{dialect.think_end}{plan}"
    actions = [dialect.calls.write([("f", {"city": "Paris", "n": 2})]), answer(dialect, "Done.")]
    model = ScriptedModel([opening + action for action in actions], dialect=dialect)
    first, last = Agent(model, tools=[f], protocol=PlanThenAct).run_sync("Go.").turns
    assert (first.thinking, first.plan, first.action[0].args.n) == ("Hm.", "Ask.", 2)
    assert last.action.value == "Done."


def test_harmony_has_a_channel_for_each_part():
    preamble = "<|channel|>commentary<|message|>One moment.<|end|><|start|>assistant"
    call = f" to=functions.f<|channel|>commentary json<|message|>{JSON}"
    first, last = run("harmony", ANALYSIS + preamble + call, f"{FINAL}Done.<|return|>").turns
    assert (first.thinking, first.text, last.answer.value) == ("plan", "One moment.", "Done.")
    for turn in ("Done.", f"{FINAL}Done.<|end|><|start|>assistant{call}", call + call):
        with pytest.raises(ModelError, match="the grammar forbids"):
            run("harmony", turn)


@pytest.mark.parametrize(
    ("name", "text"), [("llama3", 'Like {"name": "Ada"}.'), ("llama4", "See [1] or [f(x)].")]
)
def test_calls_with_no_marker_are_text_but_at_the_start(name, text):
    assert run(name, text).output == text


@pytest.mark.parametrize("name", ["user", "self", "commentary"])
def test_muse_refuses_a_tool_with_the_name_of_another_recipient(name):
    model = ScriptedModel([" to=user<|message|>Done."], dialect="muse")
    with pytest.raises(UserError, match=f"tool '{name}'.*another name"):
        Agent(model, tools=[tool(name=name)(f)]).run_sync("Go.")
    assert Agent(model, tools=[tool(name=name + "s")(f)]).run_sync("Go.").output == "Done."


OWN = Dialect(
    name="own",
    calls=CallFormat(
        call="<use $name>$arguments</use>", arguments=XmlArguments(element="($key: $value;)")
    ),
)


def test_a_dialect_of_ones_own_works_as_text_and_through_its_template():
    turn = "<use f>(city: Paris;)(n: 2;)</use>"
    assert run(OWN, "Hm. " + turn, "Done.").all_messages()[2].content == "ParisParis"

    pairs = "{% for k, v in f.arguments.items() %}({{ k }}: {{ v }};){% endfor %}"
    tokenizer = with_template(template_writing("<use {{ f.name }}>" + pairs + "</use>"))
    model = ScriptedModel([turn, "Done."], dialect=OWN, tokenizer=tokenizer)
    Agent(model, tools=[f]).run_sync("Go.")
    assert f"{turn}<|stop|><|tool|>call_1 ParisParis" in model.prompts[1]


@pytest.mark.parametrize(
    ("declare", "complaint"),
    [
        (lambda: CallFormat(call="<c>$name</c>"), r"must hold \$name and then \$arguments"),
        (lambda: CallFormat(call="<c>$arguments $name"), r"must hold \$name and then"),
        (lambda: CallFormat(call="<c>$name $key $arguments"), r"\$key has no meaning"),
        (lambda: CallFormat(call="<c>$name$arguments", variants="x"), "variants must be tuple"),
        (lambda: CallFormat(call="<c>$name$arguments", arguments="json"), "must be JsonArguments"),
        (lambda: CallFormat(call="<c>$name$arguments", end="</c>"), "need a begin"),
        (lambda: CallFormat(call="<c>$name $arguments", arguments=PythonArguments()), "after them"),
        (lambda: XmlArguments(element="$key=$value"), "a marker on each side"),
        (lambda: XmlArguments(element="<a $key>$value</$key>"), r"must hold \$key and then"),
        (lambda: PythonArguments(quote="`"), "single or a double quote"),
        (lambda: GemmaArguments(quote='"'), "angle brackets"),
        (lambda: Channels(prose="", answer="", end="", start=""), "a marker as their end"),
        (lambda: Dialect(name="d", calls=CallFormat(call="$name$arguments")), "apart from prose"),
        (lambda: Dialect(name="d", calls=OWN.calls, thinking="yes"), "thinking must be one of"),
        (lambda: Dialect(name="d", calls=OWN.calls, think_end=""), "needs a marker"),
        (lambda: Dialect(name="d", calls=OWN.calls, stops="<end>"), "stops must be tuple"),
    ],
)
def test_a_bad_declaration_fails_where_it_is_written(declare, complaint):
    with pytest.raises(UserError, match=complaint):
        declare()


def test_the_docs_name_every_dialect():
    page = (Path(__file__).parents[2] / "docs/dialects.md").read_text(encoding="utf-8")
    assert set(DIALECTS) <= set(re.findall(r"`(\w+)`", page))
