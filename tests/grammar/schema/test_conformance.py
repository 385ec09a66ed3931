from functools import partial

import pytest

from benchmarks.conformance import accepts_text, accepts_tokens, regressions, report, run_rows
from tests.grammar.schema.harness import engine


def row(name, schema, data, valid):
    return {"id": name, "schema": schema, "tests": [{"data": data, "valid": valid}]}


RIGHT = row("a", {"type": "string"}, "é", True)
REFUSED = row("b", {"uniqueItems": True}, [], True)
REJECTS = row("c", {"type": "string"}, 1, True)
ACCEPTS = row("d", {"type": "string"}, "", False)


def run_of(*rows, judge=accepts_text):
    return run_rows(rows, engine(), judge, any_order=False)


@pytest.mark.parametrize("through_masks", [False, True])
def test_each_schema_gets_its_outcome(through_masks):
    judge = partial(accepts_tokens, engine().vocabulary) if through_masks else accepts_text
    run = run_of(RIGHT, REFUSED, REJECTS, ACCEPTS, judge=judge)
    assert list(run.outcomes.values()) == ["right", "refused", "rejects valid", "accepts invalid"]
    assert "1 refused: uniqueItems" in report("all", run)


def test_the_baseline_may_only_improve():
    baseline = run_of(RIGHT, REFUSED).as_baseline()
    assert regressions(run_of(RIGHT, RIGHT | {"id": "b"}), baseline) == []
    traded = run_of(REFUSED | {"id": "a"}, RIGHT | {"id": "b"})
    assert regressions(traded, baseline) == ["a: refused"]


def test_on_other_cases_only_a_wrong_acceptance_fails():
    baseline = run_of(RIGHT).as_baseline()
    assert regressions(run_of(REFUSED, REJECTS, ACCEPTS), baseline) == ["d: accepts invalid"]
