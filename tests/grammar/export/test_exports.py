"""What exports do with the grammars that users write, as XGrammar reads them."""

import json
import re

import pytest

from agentgrammar import GrammarError, LimitError
from agentgrammar.grammar import (
    choice,
    ebnf,
    json_schema,
    literal,
    nodes,
    one_of,
    regex,
    repeat,
    sequence,
    tag,
    text,
    token,
)
from agentgrammar.grammar.export import ruleset, to_gbnf, to_structural_tag
from tests.grammar.export.random_cases import texts_around
from tests.grammar.sampling import all_texts, walks
from tests.reference import matches

LETTERS = list("abcdefghijkl")


@pytest.fixture
def verdict(xgrammar_matches):
    """Compiles both exports, to a function that gives the verdict on which they must agree."""

    def build(grammar):
        gbnf = xgrammar_matches(ebnf=to_gbnf(grammar).value)
        structural = xgrammar_matches(structural_tag=to_structural_tag(grammar).value)

        def accepts(text):
            assert gbnf(text) == structural(text), text
            return gbnf(text)

        return accepts

    return build


@pytest.mark.parametrize(
    "schema",
    [
        True,
        {"type": "string", "minLength": 2, "maxLength": 5},
        {"type": "string", "pattern": "^[a-z]+@[a-z]{3}$", "maxLength": 8},
        {"type": "string", "pattern": "^[a-zé][a-z0-9]*$", "minLength": 3, "maxLength": 6},
        {"type": "string", "format": "date"},
        {"type": "number", "minimum": -1.5, "exclusiveMaximum": 20},
        {"type": "integer", "multipleOf": 7},
        {"properties": {"a": {"type": "integer"}, 'é"\n': {"const": 1}}, "type": "object"},
        {"type": "array", "items": {"enum": [1, "b", None]}, "uniqueItems": True},
        {"type": "array", "items": {"$ref": "#"}, "maxItems": 2},
        {"oneOf": [{"required": ["a"]}, {"required": ["b"]}], "type": "object"},
    ],
    ids=json.dumps,
)
def test_a_schema_keeps_its_meaning(schema, verdict):
    grammar = json_schema(schema)
    accepts = verdict(grammar)
    assert to_gbnf(grammar).unenforced == ()
    texts = [*walks(grammar, 5), *texts_around(grammar, seed=0), '{"a": "x"}', '{"ab": "x"}']
    for sample in texts:
        assert accepts(sample) == matches(grammar, sample), sample


def test_text_from_users_stays_text(verdict):
    words = ['a"b', "\\", "\\x41", "x\nroot ::= .*", "# no", "[^-]", "\x1b[2J", "\u2028", "é\x7f1"]
    body = one_of(choice(words), regex(r"[\^\-\]\\]"), text(excludes=["\nroot ::= y", *"abx\\#[é"]))
    grammar = nodes.Labelled("x ::= \x1b\n", body)
    accepts = verdict(grammar)
    assert all(map(accepts, [*words, *"^-]\\"]))
    assert not any(map(accepts, ["ab", "xA", "\\\\"]))
    assert to_gbnf(grammar).value.replace("\n", "").isprintable()


def test_labels_that_come_to_one_name_stay_apart(verdict):
    labels = ["a b", "a_b", "a-b-2", "root", "true", "語", "1"]
    accepts = verdict(sequence(*(nodes.Labelled(n, literal(n)) for n in labels)))
    assert accepts("".join(labels))


def test_rules_are_named_after_labels_and_json_types():
    arguments = json_schema({"properties": {"city": {"type": "string"}}, "type": "object"})
    gbnf = to_gbnf(tag("<f>", nodes.Labelled("arguments:get_weather", arguments), "</f>")).value
    assert gbnf.startswith('root ::= "<f>" arguments-get-weather "</f>"\n')
    assert '"\\"city\\"" ws ":" ws string' in gbnf


@pytest.mark.parametrize(
    "rules",
    [
        'root ::= root "a" | "b"',
        'root ::= root "a" root | "(" root ")" | ""',
        'root ::= x "a" | "b"\nx ::= "("? root ")"? | ""',
        'root ::= ("a"? "b"?)* "(" (root | "")+',
    ],
)
def test_left_recursion_is_rewritten(rules, xgrammar_matches):
    grammar = ebnf(rules)
    accepts = xgrammar_matches(ebnf=to_gbnf(grammar).value)
    for sample in all_texts("ab()", 4):
        assert accepts(sample) == matches(grammar, sample), sample


@pytest.mark.parametrize(("least", "most"), [(0, 2000), (1999, 4001), (3000, 3000), (2500, None)])
def test_counts_beyond_what_llama_cpp_takes_stay_exact(least, most, xgrammar_matches):
    gbnf = to_gbnf(nodes.Repeat(literal("ab"), least, most)).value
    assert max(map(int, re.findall(r"([0-9]+),?}", gbnf))) < 2000
    accepts = xgrammar_matches(ebnf=gbnf)
    for times in {max(least - 1, 0), least, least + 1, 3000, most or 5000, (most or 5000) + 1}:
        assert accepts("ab" * times) == (least <= times <= (most or times)), times


def test_a_large_choice_is_a_tree(verdict):
    words = [f"item {number}" for number in range(0, 3000, 3)]
    assert to_gbnf(choice(words)).value.count("item") == 1
    accepts = verdict(choice(words))
    assert [number for number in range(400) if accepts(f"item {number}")] == list(range(0, 400, 3))


def test_no_depth_overflows_the_stack_or_the_nesting_that_vllm_takes(verdict):
    grammar = text(excludes=[")"])
    for _ in range(1200):
        grammar = one_of("x", sequence("(", grammar, ")"))
    accepts = verdict(grammar)
    assert accepts("((x))")
    assert not accepts("((y))")

    def depth(value):
        parts = value.values() if isinstance(value, dict) else value
        return 1 + max(map(depth, parts), default=0) if isinstance(value, dict | list) else 0

    assert depth(to_structural_tag(grammar).value) <= 80


def test_a_token_budget_is_passed_on_or_listed():
    grammar = tag("<t>", nodes.Labelled("thinking", text(max_tokens=7)), "</t>")
    [gap] = to_gbnf(grammar).unenforced
    assert (gap.path, "7 tokens" in gap.reason) == ("thinking", True)
    export = to_structural_tag(grammar)
    free = {"type": "any_text", "excludes": ["</t>"], "max_tokens": 7}
    assert (export.value["format"]["elements"][1], export.unenforced) == (free, ())


@pytest.mark.parametrize(
    ("grammar", "named", "good", "let_pass", "bad"),
    [
        (
            json_schema({"type": "array", "items": {"enum": LETTERS}, "uniqueItems": True}),
            "uniqueItems",
            ["l", "a"],
            ["a", "a"],
            ["z"],
        ),
        (
            json_schema(
                {"properties": {key: {"const": 1} for key in LETTERS}, "required": ["b"]},
                any_order=True,
            ),
            "any_order",
            {"l": 1, "b": 1},
            {"l": 1},
            {"b": 2},
        ),
        (
            json_schema({"type": "string", "pattern": "^(ab|c)+d$", "maxLength": 4000}),
            "a count of 0 to 4000",
            "abcd",
            "c" * 4000 + "d",
            "ad",
        ),
    ],
)
def test_what_is_too_large_to_list_is_relaxed_by_name(grammar, named, good, let_pass, bad, verdict):
    for export in (to_gbnf, to_structural_tag):
        [gap] = export(nodes.Labelled("answer", grammar)).unenforced
        assert (gap.path, named in gap.reason) == ("answer", True)
    accepts = verdict(grammar)
    assert [accepts(json.dumps(value)) for value in (good, let_pass, bad)] == [True, True, False]


def test_a_long_string_is_counted_between_its_escapes_in_a_structural_tag(xgrammar_matches):
    grammar = json_schema({"type": "string", "minLength": 2, "maxLength": 300})
    export = to_structural_tag(grammar)
    [gap] = export.unenforced
    assert "2 to 300" in gap.reason
    assert to_gbnf(grammar).unenforced == ()
    accepts = xgrammar_matches(structural_tag=export.value)
    values = ["a" * 300, "a\n" * 150, "a\n" * 151, "a" * 301, "a", "a" * 301 + "\n"]
    assert [accepts(json.dumps(value)) for value in values] == [True] * 3 + [False] * 3


def test_a_long_pattern_that_needs_no_escapes_keeps_its_count(xgrammar_matches):
    export = to_structural_tag(json_schema({"type": "string", "pattern": "^[a-z]{2,300}$"}))
    accepts = xgrammar_matches(structural_tag=export.value)
    assert export.unenforced == ()
    assert [accepts(json.dumps("a" * n)) for n in (1, 2, 300, 301)] == [False, True, True, False]


def test_tokens_go_by_id_or_by_spelling(xgrammar):
    grammar = sequence(token(1), token("<x>"), nodes.AnyToken([2]))
    assert to_gbnf(grammar).value == 'root ::= <[1]> "<x>" !<[2]>\n'
    vocabulary = xgrammar.TokenizerInfo(["<x>", "a", "b", "</s>"], stop_token_ids=[3])
    compiled = xgrammar.GrammarCompiler(vocabulary).compile_structural_tag(
        to_structural_tag(grammar).value
    )
    for tokens, expected in [([1, 0, 1, 3], True), ([1, 0, 2], False), ([2], False)]:
        assert all(map(xgrammar.GrammarMatcher(compiled).accept_token, tokens)) == expected


def test_what_a_notation_cannot_say_is_refused(monkeypatch):
    with pytest.raises(GrammarError, match=r"any token but \[1, 2\]"):
        to_gbnf(nodes.AnyToken([1, 2]))
    with pytest.raises(GrammarError, match="token inside recursion"):
        to_structural_tag(ebnf('root ::= <[1]> root ")" | ""'))
    with pytest.raises(GrammarError, match="no text at all"):
        to_gbnf(nodes.NOTHING)
    monkeypatch.setattr(ruleset, "MAX_EXPORT_RULES", 10)
    with pytest.raises(LimitError, match="MAX_EXPORT_RULES"):
        to_gbnf(one_of(*(repeat(sequence(letter, text())) for letter in LETTERS)))
