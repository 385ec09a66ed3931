"""The demo's tools and its printing. `make demo` runs it on the real model."""

import pytest

from agentgrammar import ModelRetry
from agentgrammar.models import ScriptedModel
from examples import quickstart
from tests.scripts import call


async def test_it_prints_each_step_and_no_control_character(capsys):
    turns = [
        "<think>Hm\x1b[2J</think>" + call("days_between", start="2024-02-01", end="2024-03-01"),
        '{"number": 29, "explanation": "Leap."}',
    ]
    await quickstart.ask(ScriptedModel(turns, chunk_size=3), "How long was it?")
    assert capsys.readouterr().out.splitlines() == [
        "question  How long was it?",
        r"thinking  Hm\x1b[2J",
        'call      days_between {"start": "2024-02-01", "end": "2024-03-01"}',
        "result    29",
        'answer    {"number": 29, "explanation": "Leap."}',
        "output    Answer(number=29.0, explanation='Leap.')",
    ]


def test_the_calculator_does_arithmetic():
    assert quickstart.calculate(" -(2 + 3) * 4 / 8 - 0.5") == -(2 + 3) * 4 / 8 - 0.5


@pytest.mark.parametrize("expression", ["1 / 0", "2 +", "9 ** 9 ** 9", "()", "..."])
def test_the_calculator_sends_anything_else_back(expression):
    with pytest.raises(ModelRetry):
        quickstart.calculate(expression)
