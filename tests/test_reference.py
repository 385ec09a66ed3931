"""The oracle's own tests: against `json`, `re` and UTF-8 where they can judge, else by example."""

import json
import re
from itertools import product
from random import Random

import pytest

from agentgrammar.engine.vocabulary import Vocabulary
from agentgrammar.grammar import dispatch, nodes, one_of, repeat, sequence, tag, text, token
from agentgrammar.grammar.automaton import SCALAR_VALUES, Automaton
from tests.reference import Reference, matches

ANYTHING = Automaton([[(first, last, 0, 1) for first, last in SCALAR_VALUES]], [True])


def language(grammar, alphabet, longest=6):
    texts = ["".join(t) for length in range(longest + 1) for t in product(alphabet, repeat=length)]
    return {candidate: matches(grammar, candidate) for candidate in texts}


def left_recursive():
    rule = nodes.Rule("l", (), lambda: one_of(sequence(rule, "b", rule), "a", ""), nullable=True)
    return sequence(rule, "c")


@pytest.mark.parametrize(
    ("grammar", "pattern"),
    [
        (repeat(one_of("a", "ab", "b"), 2, 3), "(a|ab|b){2,3}"),
        (repeat(repeat("a", 0, 2), 2, 2**30), "a*"),
        (tag("b", text(), "aa"), "b((?!aa).)*aa"),
        (text(excludes=["ab", "cc"]), "((?!ab|cc).)*"),
        (dispatch([tag("ab", "c", "")], triggers=["a"], min_tags=1, max_tags=1), "[bc]*abc[bc]*"),
        (dispatch([tag("ab", "", "c"), tag("b", "", "a")]), "(abc|ba|a(?!b)|c)*"),
        (nodes.Network([(0, ("a",), 1), (1, ("b", text(excludes=["a"])), 0)]), "a(b[bc]*a)*"),
        (nodes.Except(nodes.Chars(ANYTHING), nodes.Choice(["", "ab"])), "(?!ab$).+"),
        (left_recursive(), "a?(ba?)*c"),
    ],
)
def test_agrees_with_re_on_every_short_text(grammar, pattern):
    verdicts = language(grammar, "abc")
    assert verdicts == {candidate: bool(re.fullmatch(pattern, candidate)) for candidate in verdicts}


def test_json_encodings_agree_with_the_json_module():
    pieces = [*'a/"\\u\n\x7fé😀', "\\n", "\\u00e9", "\\u001F", "\\u001f", "\\uD83D", "\\ude00", "0"]
    random = Random(0)
    for _ in range(2000):
        written = "".join(random.choices(pieces, k=random.randint(0, 4)))
        try:
            value = json.loads(f'"{written}"')
            value.encode()
        except ValueError:
            value = None
        fits = value is not None and len(value) <= 2
        canonical = value is not None and json.dumps(value, ensure_ascii=False)[1:-1] == written
        assert matches(nodes.Chars(ANYTHING, "json", 0, 2), written) == fits
        assert matches(nodes.Chars(ANYTHING, "canonical-json"), written) == canonical


def test_free_text_is_what_utf8_decodes():
    edges = bytes.fromhex("7f 80 8f 90 9f a0 c1 c2 e0 ed f0 f4 f5")
    for data in (bytes(t) + tail for t in product(edges, repeat=3) for tail in (b"", b"\x80")):
        assert matches(text(), data) == (data.decode(errors="replace").encode() == data)


NAMES = [b"a", b"a\xc3", b"\xa9", b"\xa9a", b"\xa9>", b">", b"<go>", "<go>", "<eos>"]
VOCABULARY = Vocabulary(
    [name if isinstance(name, bytes) else None for name in NAMES],
    control_tokens={"<go>": 7, "<eos>": 8},
    stop_tokens=[8],
    size=12,
)


@pytest.mark.parametrize(
    ("grammar", "written", "allowed"),
    [
        (tag("", text(max_tokens=1), ">"), [b"a"], {b">"}),
        (tag("", text(max_tokens=1), ">"), [b"a\xc3"], {b"\xa9", b"\xa9>"}),
        (tag("<go>", "a", ""), [], {"<go>"}),
        (sequence("<go>"), [], {b"<go>"}),
        (text(excludes=["<go>", "a"]), [], {b">", b"<go>", "<eos>"}),
        (sequence(token(0), ">"), [b"a"], {b">"}),
        (nodes.AnyToken([0, 1, 2, 3, 4, ">"]), [], {b"<go>", "<go>"}),
        (sequence(token("<eos>"), "a"), ["<eos>"], {b"a"}),
        (sequence(token("<eos>"), repeat("a")), ["<eos>"], set()),
        (text(), ["<eos>"], set()),
    ],
)
def test_tokens_budgets_and_stopping(grammar, written, allowed):
    reference = Reference(grammar, VOCABULARY)
    for name in written:
        assert reference.accept(NAMES.index(name))
    assert {NAMES[token] for token in reference.allowed()} == allowed
