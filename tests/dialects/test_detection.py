"""Dialects against real chat templates, which are the oracle for what each model writes."""

import copy
import warnings

import pytest

from agentgrammar import Agent, UserError
from agentgrammar.dialects import named_dialect
from agentgrammar.models import ScriptedModel
from agentgrammar.models.chat_template import ChatTemplate
from tests.scripts import array_of_calls, chat_templates, tokenizer_with


def dialect_of(template, chosen=None, **options):
    options["chat_template"] = chat_templates()[template]
    return ChatTemplate(tokenizer_with(), chosen and named_dialect(chosen), options).dialect


@pytest.mark.parametrize(
    ("template", "options", "name", "thinking"),
    [
        ("qwen2_5", {}, "hermes", "optional"),
        ("qwen3", {}, "hermes", "optional"),
        ("qwen3", {"enable_thinking": False}, "hermes", "never"),
        ("qwen3_thinking_2507", {}, "hermes", "opened"),
        ("smollm2", {}, "smollm", "never"),
        ("gemma", {}, "smollm", "never"),
    ],
)
def test_the_template_decides_whatever_the_model_is_called(template, options, name, thinking):
    dialect = dialect_of(template, **options)
    assert (dialect.name, dialect.thinking) == (name, thinking)
    assert dialect.native_tools == (name == "hermes")


def test_an_unknown_format_gets_the_fallback_and_one_warning():
    with pytest.warns(UserWarning, match="dialect='smollm'") as caught:
        assert dialect_of("llama3_1").name == "smollm"
    assert len(caught) == 1
    assert dialect_of("llama3_1", "smollm").name == "smollm"  # and no warning, which would fail


def test_the_fallback_thinks_as_its_template_does():
    assert dialect_of("glm4moe", "smollm").thinking == "optional"
    assert dialect_of("glm4_7", "smollm").thinking == "opened"


def test_a_chosen_dialect_is_spelled_out_for_a_template_that_lacks_it():
    dialect = dialect_of("smollm2", "hermes")
    assert (dialect.name, dialect.native_tools) == ("hermes", False)


def test_an_unknown_name_is_refused():
    with pytest.raises(UserError, match=r"\['hermes', 'smollm'\], not 'klingon'"):
        ScriptedModel([], dialect="klingon")


def forecast(city: str, days: int) -> str:
    return f"sunny in {city}"


@pytest.mark.parametrize("template", ["qwen2_5", "qwen3", "qwen3_instruct_2507"])
def test_the_turn_that_a_template_renders_passes_the_grammar(template):
    tokenizer = tokenizer_with(template)
    question = [{"role": "user", "content": "Weather?"}]
    calls = [
        {"function": {"name": "forecast", "arguments": {"city": city, "days": 2}}}
        for city in ('Zürich "Nord"', "Oslo")
    ]
    reply = {"role": "assistant", "content": "One moment.", "tool_calls": calls}
    prompt = tokenizer.apply_chat_template(question, tokenize=False, add_generation_prompt=True)
    whole = tokenizer.apply_chat_template([*question, reply], tokenize=False)
    turn = whole.removeprefix(prompt).removesuffix("<|im_end|>\n")

    model = ScriptedModel([turn, "Sunny."], tokenizer=tokenizer)
    first = Agent(model, tools=[forecast]).run_sync("Weather?").turns[0]
    assert first.text == "One moment."
    assert [call.args.model_dump() for call in first.calls] == [
        call["function"]["arguments"] for call in calls
    ]
    assert turn[turn.index("One moment.") :] + "<|im_end|>" in model.prompts[1]
    assert "<tool_response>\nsunny in Oslo\n</tool_response>" in model.prompts[1]


@pytest.mark.parametrize("template", ["smollm2", "gemma", "gemma3", "llama3_1", "mistral", "phi3"])
def test_the_fallback_gets_everything_into_any_template(template):
    tokenizer = copy.copy(tokenizer_with())
    tokenizer.chat_template = chat_templates()[template]
    turn = array_of_calls(*[("forecast", {"city": city, "days": 1}) for city in ("Rome", "Oslo")])
    with warnings.catch_warnings(action="ignore"):
        model = ScriptedModel([turn, "Sunny."], tokenizer=tokenizer)
    Agent(model, instructions="Be brief.", tools=[forecast]).run_sync("Weather?")
    parts = ["Be brief.", '"name": "forecast"', "Weather?", turn, "sunny in Rome", "sunny in Oslo"]
    positions = [model.prompts[1].index(part) for part in parts]
    assert positions == sorted(positions)
