"""The examples of `docs/grammars.md` run, and match what the page says they do."""

import re
from pathlib import Path

import pytest

from tests.reference import matches

PAGE = (Path(__file__).parents[2] / "docs" / "grammars.md").read_text(encoding="utf-8")
EXAMPLES = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
CLAIMS = [
    ("script", "add milk\nremove eggs\n", "add Milk\n"),
    ("turn", "Let me see. <function=add>[1, 2]</function> Done.", "<function=other>"),
    ("arithmetic", "(1.5+2)*3", "(1.5+2"),
    ("turn", 'So <function=weather>{"city": "Oslo"}</function>', "<function=other>"),
]


@pytest.mark.parametrize("index", range(len(EXAMPLES)))
def test_an_example_builds_the_grammar_it_describes(index):
    names = {}
    exec(EXAMPLES[index], names)
    name, accepted, rejected = CLAIMS[index]
    assert matches(names[name], accepted)
    assert not matches(names[name], rejected)
