"""The reasoning example, on a script and on a real model."""

from agentgrammar import Agent, ModelSettings
from agentgrammar.models import ScriptedModel, TransformersModel
from examples import reasoning
from tests.scripts import SMALL_MODEL, call


async def test_it_prints_each_step_and_the_cut(capsys):
    turns = [
        "<think>Multiply</think><confidence>low</confidence>" + call("multiply", a=6, b=7),
        "<think>Ok</think>\n<confidence>high</confidence>\nThe answer is 42.",
    ]
    await reasoning.ask(ScriptedModel(turns, chunk_size=3), "Six sevens?", budget=2)
    assert capsys.readouterr().out.splitlines() == [
        "question   Six sevens?",
        "thinking   Multiply",
        "confidence low",
        "call       multiply a=6 b=7",
        "cut        thinking ran out of tokens",
        "result     42",
        "thinking   Ok",
        "confidence high",
        "output     42",
    ]


def test_a_real_models_thinking_is_closed_at_its_budget():
    settings = ModelSettings(thinking_tokens=3, temperature=0)
    with TransformersModel(SMALL_MODEL) as model:
        agent = Agent(model, protocol=reasoning.Reasoned, output_type=bool, model_settings=settings)
        result = agent.run_sync("Explain at length why the sky is blue. Is it?")
    assert result.cuts == [("thinking",)]
    assert 1 <= len(result.turns[0].thinking.split()) <= 3
    assert isinstance(result.output, bool)
