"""What patterns mean, judged by `re`, and the shapes that keep them fast."""

import json
import re

import pytest

from agentgrammar.errors import GrammarError, LimitError
from agentgrammar.grammar import regex
from agentgrammar.grammar.nodes import NOTHING, Chars, Choice, Exact, Repeat, descendants
from agentgrammar.grammar.regular import accepts, pattern_automaton, pattern_grammar
from tests.grammar.sampling import all_texts, check_invariants, seeded, walks
from tests.reference import matches

TEXTS = all_texts("ab ", 5)
ATOMS = ["a", "b", " ", "[ab]", "[^a]", ".", "ab", r"\w", ""]
ASSERTIONS = ["^", "$", r"\b", "(?<=a)", "(?<!b )", "(?<=^a)"]
COUNTS = [
    "*",
    "+",
    "?",
    "*?",
    "{2}",
    "{1,2}",
    "{2,3}",
    "{0,3}",
    "{2,}",
    "{0,20}",
    "{2,17}",
    "{0,4}",
]


def random_pattern(rng, depth, asserts):
    def inner():
        return random_pattern(rng, depth - 1, asserts)

    kind = rng.random()
    if depth == 0 or kind < 0.15:
        return rng.choice(ATOMS + ASSERTIONS * asserts)
    if kind < 0.5:
        return "".join(inner() for _ in range(rng.randint(2, 3)))
    if kind < 0.62:
        return f"(?:{inner()}|{inner()})"
    if kind < 0.72 and asserts:
        return f"(?{rng.choice('=!')}{inner()})"
    return f"(?:{inner()}){rng.choice(COUNTS)}"


def states(grammar):
    leaves = (node for node in descendants(grammar) if isinstance(node, Chars))
    return sum(len(leaf.automaton.edges) for leaf in leaves)


@pytest.mark.parametrize("asserts", [False, True])
@pytest.mark.parametrize("search", [False, True])
def test_random_patterns_match_what_re_matches(search, asserts):
    for rng in seeded(80):
        pattern = random_pattern(rng, 3, asserts)
        low, high = rng.choice([(0, None), (0, None), (2, None), (0, 3), (3, 4)])
        try:
            automaton = pattern_automaton(pattern, search=search)
            grammar = pattern_grammar(
                pattern, search=search, encoding="text", min_length=low, max_length=high
            )
        except LimitError:
            assert pattern.count("{") > 2, pattern
            continue
        check_invariants(grammar)
        oracle = getattr(re.compile(pattern), "search" if search else "fullmatch")
        for text in rng.sample(TEXTS, 25):
            expected = oracle(text) is not None
            assert accepts(automaton, text) == expected, (pattern, text)
            fits = low <= len(text) <= (high or len(text))
            assert matches(grammar, text) == (expected and fits), (pattern, low, high, text)


@pytest.mark.parametrize(
    ("pattern", "unit", "ending"),
    [
        (r"x{17,20}", "x", ""),
        (r"x{17,20}y", "x", "y"),
        (r"x[xy]{0,18}y", "x", "y"),
        (r"(ab){17,20}", "ab", ""),
        (r"(x{3}){6,7}", "x", ""),
        (r"(x{3,4}){5,6}", "x", ""),
        (r"(x{17,})?", "x", ""),
        (r"([A-Za-z]+[ ,.]+){5,20}", "to, ", ""),
        (r"(\S+\s+){0,19}\S+", "to  ", "be"),
        (r"(\w+ ){3,20}\w+\.", "to ", "be."),
        (r"(\w+ ){18,20}\w+\.", "to ", "be."),
        (r"\w( \w+){17,}", "o f", ""),
        (r"(\w+ ?){1,18}", "a ", ""),
        (r"(\w+ ?){3,18}", "a ", ""),
        (r"(\w+ ?){17,18}", "a ", ""),
        (r"(x?y?){2,18}", "xy", ""),
        (r"(x{1,17}\.){2,20}", "xx.", ""),
        (r"x{1,17}x{2,5}|y{18}", "x", ""),
        (r"(?=.{3,20}$)(?!xxxx$)x+y?", "x", ""),
        (r"[x.]{1,18}\.[x.]{1,3}\b.*", "x", ".x"),
    ],
)
def test_counts_are_exact_at_their_bounds(pattern, unit, ending):
    texts = [unit * count + ending for count in range(26)]
    verdicts = [re.fullmatch(pattern, text) is not None for text in texts]
    assert len(set(verdicts)) == 2
    check_invariants(regex(pattern))
    assert [matches(regex(pattern), text) for text in texts] == verdicts
    for text in walks(regex(pattern), 2):
        assert accepts(pattern_automaton(pattern, search=False), text)


@pytest.mark.parametrize(
    ("pattern", "low", "high"),
    [
        (r"x{2,100000}", 2, 100000),
        (r"(x{1000}){1000}", 10**6, 10**6),
        (r"^([A-Za-z]+[ ,.]+){5,50}$", 5, 50),
        (r"(\S+\s+){0,49}\S+", 0, 49),
        (r"(\w+\s?){1,500}", 0, 500),
        (r"[a-z][a-z-]{0,61}[a-z]", 0, 63),
        (r"^(?=.*[A-Z])(?=.*\d).{8,64}$", 8, 64),
    ],
)
def test_a_count_is_the_weight_of_one_small_leaf(pattern, low, high):
    leaf = regex(pattern)
    assert (type(leaf), leaf.min, leaf.max) == (Chars, low, high)
    assert states(leaf) <= 4


def test_walks_through_the_masks_end_in_a_match():
    for rng in seeded(60):
        pattern = random_pattern(rng, 3, asserts=True)
        # Bounded, and without the line ends on which `re` reads `.` and `$` in its own way.
        pattern = rf"(?=[^\n\r\u2028\u2029]{{{rng.randrange(3)},8}}\Z)(?:{pattern})"
        try:
            grammar = regex(pattern)
        except GrammarError:
            assert not any(re.fullmatch(pattern, text) for text in TEXTS)
            continue
        for text in walks(grammar, 3):
            assert re.fullmatch(pattern, text, re.ASCII), (pattern, text)


def test_counts_share_their_automaton():
    assert regex(r"(\w+ ){5,50}").automaton == regex(r"([0-9A-Z_a-z]+[ ]){2,9000}").automaton


def test_equal_languages_are_equal_grammars():
    assert regex("(a|b)*") == regex("(a*b*)*") == regex("[ab]*")


@pytest.mark.parametrize(
    "pattern",
    [
        r"[a-z]{1,64}@[a-z]{1,255}\.[a-z]{2,}",
        r"([a-z]{1,63}\.){1,100}[a-z]{2,63}",
        r"\d{1000}|[a-f]{2000}",
        r"(a|b)*a(a|b){40}",
        r"(a|b)*a(a|b){14}",
        r"https?://[a-z.]{1,256}\.[a-z]{1,6}\b[a-z/.]*",
    ],
)
def test_several_counts_are_not_unrolled(pattern):
    assert states(regex(pattern)) < 30


def test_an_ambiguous_count_is_left_to_the_parser():
    assert isinstance(regex(r"(\w+ ?){30,50}"), Repeat)


def test_plain_strings_need_no_automaton():
    assert regex(r"a\.b") == Exact("a.b")
    names = [f"name {number}" for number in range(10_000)]
    assert regex("|".join(names)) == Choice(names)


def test_length_bounds_replace_counts_that_they_cover():
    grammar = pattern_grammar(
        r"^[a-z]{1,255}(\.[a-z]{1,255})*$", search=True, encoding="json", max_length=255
    )
    assert (states(grammar), grammar.max) == (2, 255)


@pytest.mark.parametrize("pattern", ["[0-9a-f]{40}", "a.{0,50}b", r"\w{1,64}@[\w@.]{1,255}\.\w"])
def test_a_searched_count_is_one_automaton(pattern):
    assert isinstance(pattern_grammar(pattern, search=True, encoding="json"), Chars)


@pytest.mark.parametrize("encoding", ["json", "canonical-json"])
@pytest.mark.parametrize("pattern", ['^"\n$', r'^("|\\)\n{1,20}x{0,20}$', '^a$|^"\n'])
def test_every_leaf_takes_the_encoding(pattern, encoding):
    grammar = pattern_grammar(pattern, search=True, encoding=encoding)
    assert matches(grammar, json.dumps('"\n')[1:-1])
    assert not matches(grammar, '"\n')


@pytest.mark.parametrize("pattern", ["a[]", "a^b", "(?=a)b", r"[^\s\S]", r"\ud800", "x{20}$y"])
def test_a_pattern_that_matches_nothing_is_an_error(pattern):
    assert pattern_automaton(pattern, search=False) is None
    assert pattern_grammar(pattern, search=False, encoding="text") is NOTHING
    with pytest.raises(GrammarError, match="matches no text"):
        regex(pattern)


def test_bounds_that_the_pattern_cannot_meet_leave_nothing():
    assert pattern_grammar("^a{5,}$", search=True, encoding="json", max_length=4) is NOTHING
    assert pattern_grammar("^a{1,50}$", search=True, encoding="json", min_length=51) is NOTHING


@pytest.mark.parametrize(
    ("pattern", "limit"),
    [
        ("(?=a)(a|b)*a(a|b){14}", "MAX_AUTOMATON_STATES"),
        ("(?=x)(x{1000}y){1000}", "MAX_AUTOMATON_STATES"),
        (r"[a-z]*a[a-z]{12}\b[a-z ]*a.{12}", "MAX_AUTOMATON_WORK"),
        (r"[\p{L}x]" * 5000, "MAX_AUTOMATON_WORK"),
        ("x{1073741825}", "MAX_COUNT"),
        ("x{" + "9" * 5000 + "}", "MAX_COUNT"),
        ("(" * 100_000, "MAX_GROUP_DEPTH"),
        ("x" * 250_001, "MAX_PATTERN_LENGTH"),
    ],
    ids=lambda value: value[:24],
)
def test_a_blow_up_names_its_limit(pattern, limit):
    with pytest.raises(LimitError, match=limit):
        pattern_automaton(pattern, search=False)


@pytest.mark.parametrize("level", ["(a|b{}c)*", "(a|b{}c){{2,30}}", "(?=a|{}b).?", "(a{})?"])
def test_the_deepest_nesting_fits_the_stack(level):
    pattern = ""
    for _ in range(64):
        pattern = level.format(pattern)
    assert regex(pattern + "a?") is not NOTHING
