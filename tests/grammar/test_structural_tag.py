"""Structural tags: against XGrammar on random formats and texts, then where we differ from it."""

import json

import pytest

from agentgrammar.engine import Vocabulary
from agentgrammar.errors import GrammarError, LimitError, UnsupportedSchemaError
from agentgrammar.grammar import structural_tag
from tests.grammar.sampling import check_invariants, seeded, walks
from tests.reference import Reference, matches

ANY_TEXT = {"type": "any_text"}
POINT = {"type": "object", "properties": {"x": {"type": "integer"}}, "required": ["x"]}


def const(value):
    return {"type": "const_string", "value": value}


def tag(begin, content, end):
    return {"type": "tag", "begin": begin, "content": content, "end": end}


def token(number):
    return {"type": "token", "token": number}


def schema(raw, **options):
    return {"type": "json_schema", "json_schema": raw, **options}


def request(format):
    return {"type": "structural_tag", "format": format}


def flags(rng):
    return {"at_least_one": rng.random() < 0.4, "stop_after_first": rng.random() < 0.4}


def random_format(rng, depth):
    """A format, and a function that writes a text which may well match it."""

    def noise():
        return "".join(rng.choices(["a", "b", "<", "<f", "(", ")", "]", "é"], k=rng.randint(0, 2)))

    def random_tag(begin):
        content, write = random_format(rng, depth - 1)
        ends = rng.choice([[")"], ["]"], ["]]"], [")", "]b"]])
        end = ends if len(ends) > 1 else ends[0]
        return tag(begin, content, end), lambda: begin + write() + rng.choice(ends)

    def some(writers, between):
        chosen = rng.choices(writers, k=rng.randint(0, 2))
        return "".join(write() + between() for write in chosen[:-1]) + "".join(
            write() for write in chosen[-1:]
        )

    excludes = rng.choice([[], [], ["b"], ["aa", "a)"]])
    kind = rng.randrange(5) if depth == 0 else rng.randrange(4, 13)
    if kind == 0:
        return const("ab"), lambda: "ab"
    if kind == 1:
        return {"type": "regex", "pattern": "a+b?"}, lambda: rng.choice(["a", "aab"])
    if kind == 2:
        rules = 'root ::= "a" root "b" | ""'
        return {"type": "grammar", "grammar": rules}, lambda: rng.choice(["", "aabb"])
    if kind == 3:
        return schema(POINT), lambda: rng.choice(['{"x": 1}', '{ "x":2 }', '{"x": 1, "y": 2}'])
    if kind == 4:
        return {**ANY_TEXT, "excludes": excludes}, noise
    if kind == 5:
        return random_tag("(")
    if kind in (6, 7):
        parts, writers = zip(*(random_format(rng, depth - 1) for _ in range(2)), strict=True)
        if kind == 6:
            return {"type": "or", "elements": parts}, lambda: rng.choice(writers)()
        return {"type": "sequence", "elements": parts}, lambda: writers[0]() + writers[1]()
    if kind == 8:
        content, write = random_format(rng, depth - 1)
        counts = [{"type": "repeat", "min": 1, "max": high} for high in (2, -1)]
        counted = rng.choice([{"type": "optional"}, {"type": "star"}, {"type": "plus"}, *counts])
        return {**counted, "content": content}, lambda: some([write], str)
    if kind == 9:
        rules = {trigger: random_format(rng, depth - 1) for trigger in ("<f", "f(")}
        writers = [lambda trigger=key: trigger + rules[trigger][1]() for key in rules]
        return {
            "type": "dispatch",
            "rules": [[trigger, content] for trigger, (content, _) in rules.items()],
            "loop": rng.random() < 0.5,
            "excludes": excludes,
        }, lambda: noise() + some(writers, noise) + noise()
    begins = ["<f", rng.choice(["<f", "<fa", "<g"])]
    tags, writers = zip(*map(random_tag, begins), strict=True)
    if kind == 10:
        separated = {"type": "tags_with_separator", "tags": tags, "separator": ",", **flags(rng)}
        return separated, lambda: some(writers, lambda: ",")
    triggers = rng.choice([["<"], sorted({begin[:2] for begin in begins})])
    return {
        "type": "triggered_tags",
        "triggers": triggers,
        "tags": tags,
        "excludes": excludes,
        **flags(rng),
    }, lambda: noise() + some(writers, noise) + noise()


def test_random_formats_agree_with_xgrammar(xgrammar_matches):
    verdicts = []
    for rng in seeded(100):
        format, write = random_format(rng, 2)
        text = json.dumps(request(format))
        ours, theirs = structural_tag(text), xgrammar_matches(structural_tag=text)
        check_invariants(ours)
        for sample in dict.fromkeys(write() for _ in range(12)):
            verdicts.append(theirs(sample))
            assert matches(ours, sample) == verdicts[-1], (format, sample)
    assert 0.2 < sum(verdicts) / len(verdicts) < 0.8


TOKEN_TAGS = [tag(token(1), {"type": "any_tokens", "exclude_tokens": [3]}, token(2))]


@pytest.mark.parametrize(
    "format",
    [
        tag(token(1), {"type": "exclude_token", "exclude_tokens": [0]}, token(2)),
        tag("a", {"type": "any_tokens", "max_tokens": 2}, token(2)),
        *(
            {
                "type": "token_triggered_tags",
                "trigger_tokens": [1],
                "tags": TOKEN_TAGS,
                "exclude_tokens": [0],
                "at_least_one": at_least_one,
                "stop_after_first": stop_after_first,
            }
            for at_least_one in (False, True)
            for stop_after_first in (False, True)
        ),
        *(
            {"type": "token_dispatch", "rules": [[1, const("a")]], "loop": loop}
            for loop in (False, True)
        ),
    ],
)
def test_token_formats_have_the_masks_of_xgrammar(format, xgrammar):
    pieces = [b"a", b"b", b"c", b"d", b""]
    info = xgrammar.TokenizerInfo(pieces, stop_token_ids=[4])
    compiled = xgrammar.GrammarCompiler(info).compile_structural_tag(json.dumps(request(format)))
    bitmask = xgrammar.allocate_token_bitmask(1, len(pieces))
    for rng in seeded(10):
        ours = Reference(structural_tag(format), Vocabulary(pieces, stop_tokens=[4]))
        theirs = xgrammar.GrammarMatcher(compiled)
        for _ in range(6):
            theirs.fill_next_token_bitmask(bitmask)
            allowed = ours.allowed()
            assert allowed == {at for at in range(5) if int(bitmask[0, 0]) >> at & 1}
            if allowed != {4}:
                chosen = rng.choice(sorted(allowed - {4}))
                assert ours.accept(chosen) & theirs.accept_token(chosen)


@pytest.mark.parametrize(
    "model",
    [
        *("llama", "qwen_3", "qwen_3_5", "qwen_3_coder", "kimi", "kimi_k3", "deepseek_r1"),
        *("deepseek_v3_1", "deepseek_v3_2", "deepseek_v4", "deepseek_v4_1", "harmony", "minimax"),
        *("glm_4_7", "cohere", "exaone"),
    ],
)
def test_what_xgrammar_writes_for_a_model_works_unchanged(model, xgrammar, xgrammar_matches):
    parameters = {**POINT, "properties": {"x": {"type": "boolean"}, "y": {"type": "string"}}}
    functions = [{"name": name, "parameters": parameters} for name in "fg"]
    tools = [{"type": "function", "function": function} for function in functions]
    for choice in ("auto", "required"):
        theirs = xgrammar.get_model_structural_tag(model, tools=tools, tool_choice=choice)
        judge = xgrammar_matches(structural_tag=theirs)
        for text in walks(structural_tag(theirs), 3):
            assert judge(text), text


def test_the_legacy_form_is_one_triggered_tags():
    structures = [{"begin": "<function=f>", "schema": POINT, "end": "</function>"}]
    tags = [tag("<function=f>", schema(POINT), "</function>")]
    legacy = {"type": "structural_tag", "structures": structures, "triggers": ["<function="]}
    current = {"type": "triggered_tags", "triggers": ["<function="], "tags": tags}
    assert structural_tag(legacy) == structural_tag(request(current)) == structural_tag(current)
    assert matches(structural_tag(legacy), 'So <function=f>{"x": 1}</function>.')


def test_free_text_is_whole_characters():
    stretches = {"type": "star", "content": {**ANY_TEXT, "excludes": ["é"]}}
    assert not matches(structural_tag(stretches), "café")


def test_max_chars_counts_code_points():
    grammar = structural_tag(tag("<", {**ANY_TEXT, "max_chars": 2}, ">"))
    assert [matches(grammar, text) for text in ("<🦊é>", "<abc>", "<>>")] == [True, False, False]


def test_an_object_is_closed_unless_its_schema_opens_it():
    text = '{"x": 1, "y": 2}'
    assert not matches(structural_tag(schema(POINT)), text)
    assert matches(structural_tag(schema({**POINT, "additionalProperties": True})), text)


def test_any_order_still_checks_the_keys():
    both = {"properties": {"a": {}, "b": {}}, "required": ["a", "b"], "type": "object"}
    grammar = structural_tag(schema(both, any_order=True, max_whitespace_cnt=0))
    assert matches(grammar, '{"b":1,"a":2}')
    assert not matches(grammar, '{"b":1,"b":2}')
    assert not matches(grammar, '{"b":1, "a":2}')


def test_a_schemas_excludes_hold_for_every_string_and_key():
    grammar = structural_tag(schema(True, excludes=["<x>"]))
    assert matches(grammar, '{"<x": ["x>", 1]}')
    for text in ('"<x>"', '{"a<x>": 1}', '{"a": [{"b": "\\u003cx>"}]}'):
        assert not matches(grammar, text)
    assert not matches(structural_tag(schema(POINT, excludes=["<x>"])), '{"x": 1, "y": 2}')


@pytest.mark.parametrize("style", ["json", "qwen_xml"])
def test_a_keyword_is_refused_or_listed_by_its_whole_path(style):
    raw = {"type": "object", "properties": {"a": {"type": "array", "uniqueItems": True}}}
    format = request(tag("<", schema(raw, style=style), ">"))
    path = "#/format/content/json_schema/properties/a/uniqueItems"
    with pytest.raises(UnsupportedSchemaError) as refusal:
        structural_tag(format)
    assert refusal.value.path == path
    assert [note.path for note in structural_tag(format, lenient=True).unenforced] == [path]


def test_the_legacy_form_takes_what_sglang_adds_to_it():
    legacy = {"structures": [{"begin": "<f>", "schema": None, "end": "."}], "triggers": ["<"]}
    verdicts = [
        [matches(structural_tag({**legacy, "at_least_one": flag}), text) for text in ("a", "<f>1.")]
        for flag in (False, True)
    ]
    assert verdicts == [[True, True], [False, True]]


def test_a_tag_that_nothing_can_fill_is_left_out():
    tags = [tag("<a>", schema(False), "."), tag("<b>", const("x"), ".")]
    grammar = structural_tag({"type": "triggered_tags", "triggers": ["<"], "tags": tags})
    check_invariants(grammar)
    assert matches(grammar, "<b>x.")


def triggered(triggers, begin):
    return {"type": "triggered_tags", "triggers": triggers, "tags": [tag(begin, ANY_TEXT, ">")]}


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("{", "isn't valid JSON"),
        ([ANY_TEXT], "#: expected an object, not list"),
        ({"type": "structural_tag"}, "#: the field 'format' is missing"),
        (request({"type": "text"}), "#/format/type: 'text' is none of const_string"),
        (request({**ANY_TEXT, "exclude": ["a"]}), "#/format/exclude: this field is not known"),
        ({**ANY_TEXT, "excludes": "ab"}, "#/excludes: expected a list"),
        ({**ANY_TEXT, "excludes": ["a", ""]}, "#/excludes/1: must not be empty"),
        ({**ANY_TEXT, "max_tokens": True}, "#/max_tokens: expected a whole number"),
        ({**ANY_TEXT, "max_tokens": 9, "max_chars": 10**6}, "#/max_chars: .*MAX_AUTOMATON_WORK"),
        ({"type": "or", "elements": []}, "#/elements: must not be empty"),
        ({"type": "or", "elements": [const(1)]}, "#/elements/0/value: expected a string"),
        (const("\ud800"), "#/value holds the lone surrogate"),
        ({"type": "regex", "pattern": "a("}, "#/pattern: .*position 1"),
        ({"type": "grammar", "grammar": "root ::= a"}, "#/grammar: line 1, column 10"),
        ({"type": "grammar", "grammar": "start: /a/", "syntax": "lark"}, "#/syntax: only 'ebnf'"),
        ({"type": "repeat", "min": 3, "max": 2, "content": ANY_TEXT}, "#/min: .* is above max"),
        ({"type": "dispatch", "rules": [["a"]]}, "#/rules/0: expected a pair"),
        (schema(POINT, style="yaml"), "#/style: 'yaml' is none of json, qwen_xml"),
        (schema({"type": "string"}, style="glm_xml"), "#/json_schema: .* must allow an object"),
        (schema(False), "matches no text"),
        (token(-1), "#/token: expected a token's id"),
        (tag(ANY_TEXT, ANY_TEXT, ">"), "#/begin: expected a string or a token format"),
        (triggered(["<"], "["), r"#/tags/0/begin: '\[' starts with none of the triggers"),
        (triggered(["<", "["], "<a"), r"#/triggers: '\[' starts no tag"),
        (triggered(["<"], token(1)), "#/tags/0/begin: must be a string"),
        (
            {"type": "token_triggered_tags", "trigger_tokens": [5], "tags": TOKEN_TAGS},
            "#/trigger_tokens: lacks the begin 1",
        ),
    ],
)
def test_an_error_gives_its_path(source, message):
    with pytest.raises(GrammarError, match=message):
        structural_tag(source)


def test_limits_are_named():
    endless = {"type": "star"}
    endless["content"] = endless
    doubling = const("a")
    for _ in range(40):
        doubling = {"type": "or", "elements": [doubling, doubling]}
    for source, limit in (
        (endless, "MAX_FORMAT_DEPTH"),
        ('{"format":' * 100_000, "MAX_FORMAT_DEPTH"),
        (doubling, "MAX_STRUCTURAL_TAG_WORK"),
        (b" " * (2**24 + 1), "MAX_STRUCTURAL_TAG_LENGTH"),
    ):
        with pytest.raises(LimitError, match=limit):
            structural_tag(source)


def test_noise_raises_only_our_errors():
    junk = [
        None,
        True,
        -1,
        3,
        2**40,
        1.5,
        "",
        "tag",
        "cohere_xml",
        [],
        [[]],
        {},
        ANY_TEXT,
        token(1),
    ]
    names = ["type", "begin", "end", "style", "excludes", "max_chars", "max", "json_schema", "tags"]
    outcomes = set()
    for rng in seeded(600):
        format = json.loads(json.dumps(random_format(rng, 2)[0]))
        containers = [format]
        for node in containers:
            values = node.values() if isinstance(node, dict) else node
            containers += [value for value in values if value and isinstance(value, dict | list)]
        node = rng.choice(containers)
        keys = [*node, rng.choice(names)] if isinstance(node, dict) else range(len(node))
        node[rng.choice(keys)] = rng.choice(junk)
        try:
            structural_tag(format)
            outcomes.add("built")
        except GrammarError:
            outcomes.add("refused")
    assert outcomes == {"built", "refused"}
