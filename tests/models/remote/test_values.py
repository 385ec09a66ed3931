"""A server gives no probabilities, so constraints on values are left to our own check."""

from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from agentgrammar import Agent, Choices, ModelSettings, Nearest, UserError
from tests.scripts import call

SKUS = [f"sku-{n}" for n in range(50)]


def order(
    count: Annotated[int, Field(le=9)] = 1,
    sku: Annotated[str, Choices(SKUS, show=3)] = "sku-0",
    size: Annotated[Literal["S", "M"], Nearest()] = "M",
) -> str:
    return "Ordered."


class Label(BaseModel):
    mood: Literal["good", "bad"]
    title: Annotated[str, Field(max_length=4)]


@pytest.fixture
def sent(server, protocol, xgrammar_matches):
    return lambda number: xgrammar_matches(**protocol.asked(server.requests[number].body).grammar)


async def test_a_forbidden_value_in_a_call_is_a_retry(server, protocol, connect, sent):
    server.play(protocol.frames([call("order", count=75)]), protocol.frames(["At most 9."]))
    result = await Agent(connect(), tools=[order], retries=0).run("Order 75.")
    assert result.all_messages()[2].outcome == "retry"
    assert [(one.path, one.written) for one in result.overruled] == [("count", "75")]
    calls = [{"count": 75}, {"sku": "sku-49"}, {"sku": "sku-50"}, {"size": "XL"}]
    assert [sent(0)(call("order", **one)) for one in calls] == [True, True, False, False]


async def test_a_string_in_an_answer_is_held_to_its_length_on_the_second_try(
    server, protocol, connect, sent
):
    long, cut = ('{"mood": "good", "title": "%s"}' % title for title in ("Summer", "Summ"))  # noqa: UP031
    server.play(protocol.frames([long]), protocol.frames([cut]))
    result = await Agent(connect(), output_type=Label, retries=0).run("Go.")
    assert result.output.title == "Summ"
    assert [(one.path, one.forced) for one in result.overruled] == [
        ("title", False),
        ("title", True),
    ]
    assert [sent(0)(long), sent(1)(long), sent(0)(cut.replace("good", "fine"))] == [
        True,
        False,
        False,
    ]
    assert result.confidence == {}


async def test_only_small_objects_are_exported_in_any_order(server, protocol, connect, sent):
    def small(a: int, b: int, c: int = 0, d: int = 0) -> None: ...
    def large(a: int, b: int, c: int = 0, d: int = 0, e: int = 0) -> None: ...

    server.play(protocol.frames(["Hi."]))
    await Agent(connect(), tools=[small, large]).run("Go.")
    accepts = sent(0)
    assert [accepts(call(name, d=1, b=1, a=1)) for name in ("small", "large")] == [True, False]
    assert accepts(call("large", a=1, b=1, e=1))
    assert not accepts(call("small", b=1, c=1))


async def test_the_probabilities_of_options_are_refused_by_name(connect):
    with pytest.raises(UserError, match="score_options needs a local model"):
        await Agent(connect()).run("Go.", model_settings=ModelSettings(score_options=True))
