"""Exports of every kind of node match what the reference matcher does, as XGrammar reads them."""

import pytest

from agentgrammar.grammar import ebnf
from agentgrammar.grammar.export import to_gbnf, to_structural_tag
from tests.engine.random_grammars import describe
from tests.grammar.export.random_cases import random_grammar, texts_around
from tests.grammar.sampling import SCALE
from tests.reference import matches


@pytest.mark.parametrize(
    ("kind", "longest"),
    [("nested", 24), ("tagged", 32), ("recursive", 12), ("repeated", 150), ("counted", 90)],
)
def test_exports_match_the_same_texts(kind, longest, xgrammar_matches):
    verdicts = []
    for seed in range(20 * SCALE):
        grammar = random_grammar(kind, seed)
        gbnf, tag = to_gbnf(grammar), to_structural_tag(grammar)
        readers = {
            "GBNF": xgrammar_matches(ebnf=gbnf.value),
            "tag": xgrammar_matches(structural_tag=tag.value),
        }
        is_loose = {"GBNF": bool(gbnf.unenforced), "tag": bool(tag.unenforced)}
        for text in texts_around(grammar, seed, longest):
            verdicts.append(expected := matches(grammar, text))
            for name, reader in readers.items():
                # XGrammar's free text is bytes, so two stretches of it can share an excluded é.
                may_split = name == "tag" and not text.isascii() and kind in ("nested", "tagged")
                if expected or not (is_loose[name] or may_split):
                    assert reader(text) == expected, (name, seed, text, describe(grammar))
    assert 0.1 < sum(verdicts) / len(verdicts) < 0.9


def test_our_own_parser_reads_the_gbnf_back():
    for seed in range(20 * SCALE):
        grammar = random_grammar("nested", seed)
        export = to_gbnf(grammar)
        again = ebnf(export.value)
        for text in texts_around(grammar, seed, walks=2):
            assert matches(again, text) == matches(grammar, text), (seed, text, export.value)
