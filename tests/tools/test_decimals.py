"""A `Decimal` arrives with the digits that were written, and nothing else changes."""

import json
import random
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Annotated, Any, Literal, NamedTuple

import pytest
from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    RootModel,
    TypeAdapter,
    WithJsonSchema,
)
from typing_extensions import TypeAliasType, TypedDict

from agentgrammar import Agent, ModelRetry
from agentgrammar.models import ScriptedModel
from agentgrammar.tools.schemas import TypedJson

LONG = "25.123456789012345678"


class Invoice(BaseModel):
    model_config = ConfigDict(strict=True)
    total: Decimal = Field(alias="Total")
    rate: float
    due: date
    parts: tuple["Invoice", ...] = ()


class Exact(BaseModel):
    kind: Literal["exact"]
    value: Decimal


class Rough(BaseModel):
    kind: Literal["rough"]
    value: float


class Named(BaseModel):
    name: str
    value: str


@dataclass
class Price:
    value: Decimal


class Fee(TypedDict):
    value: Decimal


class Point(NamedTuple):
    x: float
    y: Decimal


INVOICE = '"Total": #, "rate": 0.10, "due": "2027-01-15"'
SHAPES = [
    (Decimal, "#"),
    (Decimal | None, "#"),
    (int | Decimal, "#"),
    (Decimal | Literal["all"], "#"),
    (Annotated[Decimal | float, Field(union_mode="left_to_right")], "#"),
    (Annotated[Decimal, AfterValidator(lambda d: d), WithJsonSchema({"type": "number"})], "#"),
    (list[TypeAliasType("Money", Decimal)], "[#, 7, #]"),
    (list[Decimal] | Decimal | None, "[#]"),
    (frozenset[Decimal], "[#]"),
    (tuple[float, Decimal, Any, str], '[1.50, #, 2.50, "\\" 3.50 \\\\"]'),
    (dict[str, list[Decimal]], '{"1.50": [#], "b": [#]}'),
    (dict[Annotated[str, Field(pattern="^a")], Decimal], '{"a": #}'),
    (Invoice, f'{{{INVOICE}, "parts": [{{{INVOICE}}}]}}'),
    (list[Exact | Rough], '[{"kind": "rough", "value": 1.50}, {"kind": "exact", "value": #}]'),
    (Annotated[Exact | Rough, Field(discriminator="kind")], '{"kind": "exact", "value": #}'),
    (Named | Price, '{"value": #}'),
    (Fee, '{"value": #}'),
    (Point, "[1.50, #]"),
    (RootModel[list[Decimal]], "[#]"),
]


def numerals(rng):
    for _ in range(20):
        digits = "".join(rng.choices("0123456789", k=rng.randint(1, 30)))
        yield f"{rng.randint(-999, 999)}.{digits}{rng.choice(['', '', 'e-7', 'E+400'])}"


@pytest.mark.parametrize(("type_", "template"), SHAPES)
def test_a_number_gives_what_the_same_digits_in_a_string_do(type_, template):
    typed, adapter = TypedJson(type_), TypeAdapter(type_)
    for numeral in [LONG, "1.50", "100.0", *numerals(random.Random(0))]:
        value = repr(typed.validate(template.replace("#", numeral)))
        assert repr(Decimal(numeral)) in value
        assert value == repr(adapter.validate_json(template.replace("#", f'"{numeral}"')))


@pytest.mark.parametrize(
    "other", [float, Any, Decimal | float, Decimal | str, Literal[1.5] | Decimal]
)
def test_other_types_validate_as_before(other):
    _, value = TypedJson(tuple[Decimal, other]).validate("[1.50, 1.50]")
    assert repr(value) == repr(TypeAdapter(other).validate_json("1.50"))


def test_constraints_and_validators_see_the_written_digits_once():
    seen = []
    type_ = Annotated[Decimal, Field(decimal_places=2), AfterValidator(seen.append)]
    TypedJson(type_).validate("1.50")
    assert list(map(str, seen)) == ["1.50"]
    with pytest.raises(ModelRetry, match="2 decimal places"):
        TypedJson(type_).validate("1.5000000000000000000001")


def test_a_number_that_a_string_would_take_if_quoted_is_never_rounded_in_silence():
    with pytest.raises(ModelRetry, match="would be rounded"):
        TypedJson(Decimal | str).validate(LONG)


@pytest.mark.parametrize("text", ["[1.5", "[" * 5000 + "]" * 5000, '["junk"]'])
def test_a_bad_text_is_still_a_retry(text):
    with pytest.raises(ModelRetry):
        TypedJson(list[Decimal]).validate(text)


CALLS = {
    "hermes": '<tool_call>\n{"name": "pay", "arguments": '
    '{"amount": #, "fees": [{"value": #}]}}\n</tool_call>',
    "qwen3_coder": "<tool_call>\n<function=pay>\n<parameter=amount>\n#\n</parameter>\n"
    '<parameter=fees>\n[{"value": #}]\n</parameter>\n</function>\n</tool_call>',
    "lfm2": "<|tool_call_start|>[pay(amount=#, fees=[{'value': #}])]<|tool_call_end|>",
    "gemma4": "<|tool_call>call:pay{amount:#,fees:[{value:#}]}<tool_call|>",
}


@pytest.mark.parametrize("dialect", CALLS)
@pytest.mark.parametrize("numeral", [LONG, "19.90"])
def test_in_every_encoding_and_in_the_answer(dialect, numeral):
    def pay(amount: Decimal, fees: list[Price]) -> list[str]:
        return [str(amount), str(fees[0].value)]

    script = [text.replace("#", numeral) for text in (CALLS[dialect], '{"value": #}')]
    agent = Agent(ScriptedModel(script, dialect=dialect), tools=[pay], output_type=Price)
    result = agent.run_sync("Pay.")
    assert json.loads(result.all_messages()[2].content) == [numeral, numeral]
    assert str(result.output.value) == numeral
