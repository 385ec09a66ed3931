"""Faults that users reported in other engines. The cases are model-labelled."""

import json
from pathlib import Path

import pytest

from agentgrammar.grammar import choice, json_schema, regex
from tests.grammar.schema.harness import allows

LINES = Path(__file__).with_name("reported-faults.jsonl").read_text(encoding="utf-8").splitlines()
FRONT_ENDS = {"schema": json_schema, "regex": regex, "choices": choice}


@pytest.mark.parametrize("fault", list(map(json.loads, LINES)), ids=lambda fault: fault["id"])
def test_a_reported_fault_is_absent(fault):
    [grammar] = [build(fault[kind]) for kind, build in FRONT_ENDS.items() if kind in fault]
    assert [text for text in fault["accept"] if not allows(grammar, text)] == []
    assert [text for text in fault["reject"] if allows(grammar, text)] == []
