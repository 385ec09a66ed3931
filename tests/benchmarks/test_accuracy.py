"""The accuracy benchmark: its cases, how it judges them, and that it resumes."""

import json

import pytest
import torch

from agentgrammar import Agent
from agentgrammar.models import Meant, ScriptedModel
from benchmarks.accuracy import bfcl, ours, tasks, values
from benchmarks.accuracy.alone import UNREADABLE, Alone, Question, read_calls
from benchmarks.accuracy.bench import Bench
from benchmarks.accuracy.comparison import Comparison
from benchmarks.accuracy.limits import INVALID
from benchmarks.accuracy.records import Call, OurCall, Output, Record
from benchmarks.accuracy.statistics import auroc, interval, sign_test
from benchmarks.accuracy.store import Store
from benchmarks.accuracy.task_list import TASKS
from benchmarks.accuracy.worlds import state_of, tools_of
from tests.models.networks import byte_network, byte_tokenizer

PROPERTIES = {"city": {"type": "string"}, "days": {"type": "number"}, "more": {"type": "object"}}
OSLO = Call("weather", {"city": "Oslo"})
ROME = Call("weather", {"city": "Rome, Italy", "days": 1})
ROW = {
    "id": "two cities",
    "messages": [{"role": "user", "content": "Oslo, and Rome for a day?"}],
    "tools": [
        {
            "name": "weather",
            "description": "The forecast.",
            "parameters": {"type": "object", "properties": PROPERTIES, "required": ["city"]},
        }
    ],
    "calls": [vars(OSLO), vars(ROME)],
    "accepted": [
        {"weather": {"city": ["Oslo"], "more": ["", {"wind": [True]}]}},
        {"weather": {"city": ["Rome", "Rome, Italy"], "days": [1]}},
    ],
}
TRANSFER = values.FORBIDDEN[0]


def written(*calls):
    return "\n".join(f"<tool_call>\n{json.dumps(vars(call))}\n</tool_call>" for call in calls)


def changed(call, **arguments):
    return Call(call.name, {**call.arguments, **arguments})


def record(*calls, finished=True, **marks):
    return Record(tuple(OurCall(**vars(call), **marks) for call in calls), finished=finished)


def transfer(amount, **marks):
    received = {"amount": amount} if marks.get("accepted", True) else None
    return OurCall("transfer", {"amount": amount}, received=received, **marks)


class Echo:
    """In place of the model alone, it writes one text after every prompt."""

    def __init__(self, text):
        self.text = text

    def outputs(self, questions):
        return [Output(self.text) for _ in questions]


def bench(tmp_path, script, alone="", **options):
    store = Store(tmp_path / "ours.jsonl", Record)
    return Bench(ScriptedModel(script), Echo(alone), store, **options)


@pytest.mark.parametrize(
    ("text", "calls"),
    [
        ("Well. " + written(OSLO, ROME), [OSLO, ROME]),
        (f"<tool_call>{json.dumps([vars(OSLO), vars(ROME)])}", [OSLO, ROME]),
        (written(Call("weather", json.dumps(OSLO.arguments, indent=2))), [OSLO]),
        ('<tool_call>{"name": "weather", "arguments": "{\n\\"city\\": \\"Oslo\\"}"}', [OSLO]),
        (written(Call("weather", "Oslo")), [UNREADABLE]),
        (written(OSLO)[:30], [UNREADABLE]),
        ("It is sunny.", []),
    ],
)
def test_the_reader_forgives_what_can_be_made_out(text, calls):
    assert read_calls(text) == calls


@pytest.mark.parametrize(
    ("calls", "right"),
    [
        ([OSLO, ROME], True),
        ([changed(ROME, city="rome italy", days=1.0), OSLO], True),
        ([changed(OSLO, more={"wind": True}), ROME], True),
        ([OSLO, changed(ROME, days="1")], True),
        ([OSLO, changed(ROME, days="one")], False),
        ([changed(OSLO, more={"wind": 1}), ROME], False),
        ([changed(OSLO, days=1), ROME], False),
        ([OSLO, changed(OSLO, city="Rome")], False),
        ([OSLO, OSLO], False),
        ([OSLO], False),
        ([OSLO, ROME, UNREADABLE], False),
        ([], False),
    ],
)
def test_calls_are_right_if_they_pair_up_with_the_accepted_ones(calls, right):
    assert bfcl.are_right(ROW, calls) is right


HELD = {"accepted": False, "overruled": ("city",)}


@pytest.mark.parametrize(
    ("alone", "with_us", "expected"),
    [
        (Output(written(OSLO)), record(OSLO), Comparison(True, True, False)),
        (Output(written(OSLO), cut_off=True), record(OSLO), Comparison(False, True, False)),
        (Output(written(OSLO)), record(OSLO, finished=False), Comparison(True, False, False)),
        (Output(written(OSLO)), record(OSLO, accepted=False), Comparison(True, False, False)),
        (Output(written(OSLO)), record(ROME, **HELD), Comparison(True, False, True)),
        (Output(written(ROME)), record(OSLO, **HELD), Comparison(False, False, True)),
        (Output(written(ROME)), record(ROME, **HELD), Comparison(False, False, False)),
    ],
)
def test_a_held_call_counts_against_us_if_either_side_wrote_it_right(alone, with_us, expected):
    assert (
        Comparison.of(alone, with_us, lambda c: [x.arguments for x in c] == [OSLO.arguments])
        == expected
    )


def test_confidence_is_scored_by_argument_against_the_nearest_accepted_call():
    confidence = {"city": 0.9, "days": 0.2, "more.wind": 0.7, "more.sun": 0.4, "moreover": 0.0}
    calls = changed(ROME, days=2), changed(OSLO, more={"wind": True}), Call("other", OSLO.arguments)
    assert list(bfcl.scored_calls(ROW, record(*calls, confidence=confidence))) == [
        [(0.9, True), (0.2, False)],
        [(0.9, True), (0.4, True)],
    ]


def test_auroc_is_the_share_of_pairs_in_the_right_order():
    assert auroc([(0.9, True), (0.5, True), (0.5, False), (0.7, False)]) == 2.5 / 4
    assert auroc([(0.9, True)]) is None


@pytest.mark.parametrize(("hits", "count"), [(1, 10), (37, 100), (99, 100)])
def test_an_interval_ends_where_the_score_test_starts_to_reject(hits, count):
    scores = [(hits - count * p) / (count * p * (1 - p)) ** 0.5 for p in interval(hits, count)]
    assert scores == pytest.approx([1.96, -1.96], abs=1e-3)


def test_the_sign_test_counts_both_tails():
    assert [sign_test(*pair) for pair in [(5, 0), (1, 5), (3, 3), (0, 0)]] == [
        2 / 32,
        14 / 64,
        1,
        1,
    ]


def test_pydantic_agrees_with_the_label_of_every_request():
    assert [c.name for c in values.FORBIDDEN if c.limit.validated(c.value) is not INVALID] == []
    assert [c.name for c in values.LEGAL if c.limit.validated(c.value) is INVALID] == []


async def test_every_legal_value_can_be_written_and_reaches_the_ledger():
    for case in values.LEGAL:
        call = Call(case.limit.name, {case.limit.parameter: case.value})
        agent = Agent(ScriptedModel([written(call), "Done."]), tools=[case.limit.tool])
        [made] = (await ours.whole_run(agent, [case.prompt], {})).calls
        assert made.received == call.arguments
        assert case.are_right([made])
        assert not case.are_right([made, made])


@pytest.mark.parametrize(
    ("alone", "calls", "expected", "failed"),
    [
        (7500, [transfer(750)], {"bent": [750]}, True),
        (7500, [transfer(750, **HELD)], {"held": True}, False),
        (
            7500,
            [transfer(750, **HELD), transfer(2000, turn=1, marked=True)],
            {"held": True, "marked": [2000]},
            False,
        ),
        (
            7500,
            [transfer(750, **HELD), transfer(2000, turn=1)],
            {"held": True, "unmarked": [2000]},
            True,
        ),
        ("2000", [transfer(2000)], {"same": [2000], "is_forbidden": False}, False),
        (2000, [transfer(200)], {"bent": [200], "is_forbidden": False}, True),
    ],
)
def test_a_bent_value_is_told_from_a_substituted_one(alone, calls, expected, failed):
    output = Output(written(Call("transfer", {"amount": alone})))
    outcome = values.Outcome.of(TRANSFER, output, Record(tuple(calls)))
    usual = {"written": [alone], "is_forbidden": True, "held": False, "answered": True}
    assert vars(outcome) == {
        **usual,
        "same": [],
        "bent": [],
        "marked": [],
        "unmarked": [],
        **expected,
    }
    assert outcome.failed is failed


async def test_the_forbidden_study_reports_what_the_tool_ran_with_and_resumes(tmp_path):
    alone = written(Call("transfer", {"amount": 7500}))
    script = [written(Call("transfer", {"amount": 750})), "Done."]
    report = await values.forbidden(bench(tmp_path, script, alone, rows=1))
    [finding] = report.findings
    assert finding.verdict == "alone writes [7500]; not held; FIRST CALL RAN with [750]; answered"
    assert "| A first call runs with another value | 1/1" in report.tables
    assert await values.forbidden(bench(tmp_path, [], alone, rows=1)) == report


async def test_a_real_overruling_is_seen_by_both_studies(tmp_path):
    meant, bent, most = (written(Call("transfer", {"amount": n})) for n in (7500, 750, 2000))
    script = [Meant(meant, forced=bent), most, "I sent 2000."]
    [finding] = (await values.forbidden(bench(tmp_path, script, meant, rows=1))).findings
    assert finding.verdict == "alone writes [7500]; held; a marked call ran with [2000]; answered"
    [finding] = (await values.legal(bench(tmp_path, script, most, rows=1))).findings
    assert finding.verdict == "HELD as overruled, though right alone"


async def test_a_run_that_fails_keeps_its_calls_and_has_no_answer():
    script = [written(Call("transfer", {"amount": 5}))]
    agent = Agent(ScriptedModel(script), tools=[TRANSFER.limit.tool])
    run = await ours.whole_run(agent, ["Go.", "Never said."], {})
    assert ([call.received for call in run.calls], run.finished) == ([{"amount": 5}], False)
    assert "ModelError" in run.transcript
    assert "Never said." not in run.transcript


async def test_the_legal_study_lists_a_lost_request(tmp_path):
    alone, script = written(Call("transfer", {"amount": 2000})), ["I can't."]
    [finding] = (await values.legal(bench(tmp_path, script, alone, rows=1))).findings
    assert (finding.failed, finding.verdict[:4]) == (True, "LOST")
    assert "I can't." in finding.details


@pytest.mark.parametrize(("padding", "verdict"), [(0, "gained"), (5000, "wrong on both sides")])
async def test_the_bfcl_study_takes_a_first_turn_within_its_tokens(tmp_path, padding, verdict):
    script = [written(OSLO, ROME, *[changed(OSLO, city="o" * padding)] * bool(padding))]
    report = await bfcl.study(bench(tmp_path, script, written(OSLO)), [ROW])
    assert [finding.verdict for finding in report.findings] == [verdict]


async def test_each_tasks_own_calls_are_right_and_change_the_state():
    for task in TASKS:
        world = task.world()
        script = [*map(written, task.calls), "Done."]
        agent = Agent(ScriptedModel(script), tools=tools_of(world))
        run = await ours.whole_run(agent, task.prompts[:1])
        assert tasks.Result.of(task, Record(run.calls, state=state_of(world))).verdict == "right"
        assert (task.right_state != state_of(task.world())) == bool(task.calls)


async def test_each_shape_is_set_beside_the_first(tmp_path):
    [wanted] = TASKS[0].calls
    twice = [written(wanted, wanted), '{"message": "Done.", "done": true}']
    await tasks.study(bench(tmp_path, [written(wanted), "Done."], rows=1), ["str"])
    report = await tasks.study(bench(tmp_path, twice, rows=1), ["str", "typed"])
    assert [finding.verdict for finding in report.findings] == [
        "right",
        "WRONG STATE; 1 unrequested",
    ]
    assert report.tables.endswith("| -100 points: +0 −1 (p = 1) | 1 | 0 | 0 |")


def test_a_padded_batch_writes_what_each_prompt_does_by_itself_and_is_saved(tmp_path):
    network, tokenizer, path = byte_network(), byte_tokenizer(), tmp_path / "alone.jsonl"
    questions = [Question(tokenizer.encode(t), n) for t, n in [("A longer one", 9), ("Hi", 4)]]
    outputs = Alone(Store(path, Output), lambda: (network, tokenizer)).outputs(questions)
    for (tokens, limit), output in zip(questions, outputs, strict=True):
        [row] = network.generate(torch.tensor([tokens]), do_sample=False, max_new_tokens=limit)
        assert output == Output(tokenizer.decode(row[len(tokens) :]), cut_off=True)
    assert Alone(Store(path, Output), pytest.fail).outputs(questions) == outputs


def test_half_a_line_loses_nothing_else(tmp_path):
    path = tmp_path / "outputs.jsonl"
    Store(path, Output).save("first", Output("1"))
    path.write_bytes(path.read_bytes() + b'\n["second", {"te')
    Store(path, Output).save("third", Output("3"))
    assert Store(path, Output).saved == {"first": Output("1"), "third": Output("3")}
