"""The accuracy benchmark's verdicts, its statistics, and that it resumes."""

import json

import pytest

from benchmarks.accuracy.arms import STUDIES
from benchmarks.accuracy.outputs import Output, Outputs
from benchmarks.accuracy.tables import interval, sign_test, study_table
from benchmarks.accuracy.verdicts import Verdict, judge
from tests.models.networks import byte_model, byte_tokenizer

PROPERTIES = {"city": {"type": "string"}, "days": {"type": "number"}, "more": {"type": "object"}}
OSLO = {"name": "weather", "arguments": {"city": "Oslo"}}
ROME = {"name": "weather", "arguments": {"city": "Rome, Italy", "days": 1}}
ROW = {
    "id": "two cities",
    "messages": [{"role": "user", "content": "Oslo, and Rome for a day?"}],
    "tools": [
        {
            "name": "weather",
            "description": "The forecast.",
            "parameters": {"properties": PROPERTIES, "required": ["city"]},
        }
    ],
    "calls": [OSLO, ROME],
    "accepted": [
        {"weather": {"city": ["Oslo"], "more": ["", {"wind": [True]}]}},
        {"weather": {"city": ["Rome", "Rome, Italy"], "days": [1]}},
    ],
}


def calls(*each):
    return f"<tool_call>{json.dumps(each)}</tool_call>"


def changed(call, **arguments):
    return {**call, "arguments": {**call["arguments"], **arguments}}


@pytest.mark.parametrize(
    ("text", "verdict"),
    [
        (calls(OSLO, ROME), Verdict.RIGHT),
        ("Well. " + calls(changed(ROME, city="rome italy", days=1.0), OSLO), Verdict.RIGHT),
        (
            f"<tool_call>\n{json.dumps(OSLO)}</tool_call><tool_call>{json.dumps(ROME)}",
            Verdict.RIGHT,
        ),
        (calls(changed(OSLO, more={"wind": True}), ROME), Verdict.RIGHT),
        (calls(changed(OSLO, more={"wind": 1}), ROME), Verdict.WRONG),
        (calls(changed(OSLO, days=1), ROME), Verdict.WRONG),
        (calls(OSLO, changed(OSLO, city="Rome")), Verdict.WRONG),
        (calls(OSLO, OSLO), Verdict.WRONG),
        (calls(OSLO), Verdict.WRONG),
        (calls(OSLO, changed(ROME, days="1")), Verdict.INVALID),
        (calls({**OSLO, "name": "climate"}), Verdict.INVALID),
        (calls("weather"), Verdict.INVALID),
        (calls(OSLO)[:30], Verdict.INVALID),
        ("It is sunny.", Verdict.NO_CALL),
    ],
)
def test_verdicts(text, verdict):
    assert judge(text, True, ROW) is verdict


def test_a_call_that_ran_out_of_tokens_is_not_invalid():
    assert judge(calls(OSLO)[:30], False, ROW) is Verdict.CUT_OFF


@pytest.mark.parametrize(("hits", "count"), [(1, 10), (37, 100), (99, 100)])
def test_an_interval_ends_where_the_score_test_starts_to_reject(hits, count):
    scores = [(hits - count * p) / (count * p * (1 - p)) ** 0.5 for p in interval(hits, count)]
    assert scores == pytest.approx([1.96, -1.96], abs=1e-3)


def test_the_sign_test_counts_both_tails():
    assert [sign_test(5, 0), sign_test(1, 5), sign_test(3, 3), sign_test(0, 0)] == [
        2 / 32,
        14 / 64,
        1,
        1,
    ]


def test_a_table_pairs_each_arm_with_the_first():
    right, invalid, prose = (Output(t, True, 4, 2) for t in (calls(OSLO, ROME), calls(1), "No."))
    arms = {"one": [right, invalid, prose], "two": [prose, right, right]}
    *_, one, two = study_table([ROW] * 3, arms).splitlines()
    assert one.startswith("| one | 1/2, 50% (9 to 91) | 1/3, 33%")
    assert "| +2 −1 (p = 1) | 1 | 0 | 4 / 2 |" in two


async def test_every_arm_runs_and_what_was_saved_is_not_run_again(tmp_path):
    row, path = {**ROW, "calls": []}, tmp_path / "outputs.jsonl"
    arms = list(dict.fromkeys(arm for study in STUDIES.values() for arm in study))
    with byte_model() as model:
        first = Outputs(path, byte_tokenizer())
        await first.write(model, first.missing([row], arms[:2]))
        resumed = Outputs(path, byte_tokenizer())
        assert resumed.missing([row], arms) == [(row, arm) for arm in arms[2:]]
        await resumed.write(model, resumed.missing([row], arms))
    assert resumed.get(row, STUDIES["layout"][0]).text.lstrip().startswith("<tool_call>[")
    reworded = {**row, "messages": [{"role": "user", "content": "Paris?"}]}
    assert len(resumed.missing([row, reworded], arms)) == len(arms)
