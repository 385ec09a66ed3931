"""The options of a structural tag that the random comparison with XGrammar doesn't reach."""

import itertools

import pytest

from agentgrammar.engine import Engine, Vocabulary
from agentgrammar.grammar import structural_tag
from tests.engine.driving import tokens_in
from tests.grammar.sampling import walks
from tests.grammar.schema.harness import allows

TREE = {
    "type": "object",
    "properties": {
        "name": {"type": "string"},
        "unit": {"enum": ["c", None]},
        "note": {},
        "children": {"type": "array", "items": {"$ref": "#"}, "maxItems": 2},
    },
    "required": ["name"],
}


def gemma(**options):
    format = {"type": "json_schema", "json_schema": TREE, "style": "gemma", **options}
    return {"type": "structural_tag", "format": format}


def quoted(text):
    return text.replace("'", '<|"|>')


@pytest.mark.parametrize(
    ("text", "verdict"),
    [
        ("{name:'a \"b\"\n',unit:'c',note:{x:['y',1]},children:[{name:''}]}", True),
        ("{ name : 'a', unit: null }", True),
        ("{name:'a',unit:None}", False),
        ('{name:"a"}', False),
        ("{'name':'a'}", False),
        ("{name:'a',note:{'x':1}}", False),
        ("{name:'a',note:\"x\"}", False),
        ("{name:'a',other:1}", False),
    ],
)
@pytest.mark.parametrize("any_order", [False, True])
def test_the_gemma_style_is_read_as_xgrammar_reads_it(xgrammar_matches, text, verdict, any_order):
    source, text = gemma(any_order=any_order), quoted(text)
    assert allows(structural_tag(source), text) == verdict
    assert xgrammar_matches(structural_tag=source)(text) == verdict


def test_xgrammar_accepts_every_walk_in_the_gemma_style(xgrammar_matches):
    assert all(map(xgrammar_matches(structural_tag=gemma()), walks(structural_tag(gemma()), 10)))


def test_a_branch_with_no_way_out_leaves_the_gemma_style_in_force():
    endless = {"type": "object", "properties": {"a": {"$ref": "#/$defs/e"}}, "required": ["a"]}
    properties = {"never": {"$ref": "#/$defs/e"}, "name": {"type": "string"}}
    schema = {"type": "object", "properties": properties, "$defs": {"e": endless}}
    grammar = structural_tag(gemma(json_schema=schema, any_order=True))
    assert [allows(grammar, text) for text in (quoted("{name:'a'}"), '{name:"a"}')] == [True, False]


@pytest.mark.parametrize(("max_tokens", "max_chars"), [(2, 5), (3, 2), (0, 3), (1, 1), (3, 4)])
def test_text_ends_at_the_first_of_its_two_limits(max_tokens, max_chars):
    pieces = ["a", "ab", "bbb", "é", "aé"]
    end, stop = len(pieces), len(pieces) + 1
    engine = Engine(Vocabulary([*map(str.encode, pieces), b"."], stop_tokens=[stop]), jit="off")
    limits = {"max_tokens": max_tokens, "max_chars": max_chars}
    content = {"type": "any_text", "excludes": ["ba"], **limits}
    compiled = engine.compile(
        structural_tag({"type": "tag", "begin": "", "content": content, "end": "."})
    )

    def fits(tokens):
        text = "".join(pieces[token] for token in tokens)
        return len(tokens) <= max_tokens and len(text) <= max_chars and "ba" not in text

    for length in range(4):
        for tokens in filter(fits, itertools.product(range(end), repeat=length)):
            matcher = compiled.matcher()
            assert all(map(matcher.accept, tokens))
            onward = {token for token in range(end) if fits((*tokens, token))}
            assert tokens_in(matcher.bitmask()) == onward | {end}
