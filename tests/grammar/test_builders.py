"""The composing builders: what they match, what they fuse, and how they refuse bad arguments."""

import copy
import enum
import itertools
import re

import pytest

from agentgrammar.errors import GrammarError, LimitError
from agentgrammar.grammar import (
    choice,
    dispatch,
    literal,
    one_of,
    regex,
    repeat,
    sequence,
    text,
    token,
)
from agentgrammar.grammar.nodes import Repeat
from tests.grammar.sampling import all_texts, check_invariants, seeded
from tests.reference import matches

LONGEST = 5
TEXTS = all_texts("ab", LONGEST)


def joined(left, right):
    return {a + b for a in left for b in right if len(a + b) <= LONGEST}


def random_composition(rng, depth):
    """A grammar, and all its texts of up to `LONGEST` letters."""
    kind = rng.randrange(3) if depth == 0 else rng.randrange(2, 7)
    if kind == 0:
        string = rng.choice(["", "a", "b", "ab"])
        return literal(string), {string}
    if kind == 1:
        strings = rng.sample(["", "a", "b", "ba"], 2)
        return choice(strings), set(strings)
    if kind == 2:
        pattern = rng.choice(["[ab]", "a*b", "a+", "b{2,3}", "(ab)*"])
        return regex(pattern), set(filter(re.compile(pattern).fullmatch, TEXTS))
    first, one = random_composition(rng, depth - 1)
    if kind > 4:
        low, high = rng.choice([(0, None), (1, None), (2, None), (0, 1), (2, 3), (1, 20), (3, 3)])
        powers = itertools.accumulate([one] * min(high or LONGEST, LONGEST), joined, initial={""})
        return repeat(first, low, high), set().union(*itertools.islice(powers, low, None))
    second, other = random_composition(rng, depth - 1)
    if kind == 3:
        return sequence(first, second), joined(one, other)
    return one_of(first, second), one | other


def test_compositions_match_just_their_texts():
    for rng in seeded(120):
        grammar, texts = random_composition(rng, 3)
        check_invariants(grammar)
        assert grammar.nullable == ("" in texts)
        for sample in rng.sample(TEXTS, 15):
            assert matches(grammar, sample) == (sample in texts)


@pytest.mark.parametrize(
    ("built", "pattern"),
    [
        (repeat(regex("[a-z]")), "[a-z]*"),
        (repeat(one_of("a", regex("[0-9]")), 1, 100_000), "[a0-9]{1,100000}"),
        (repeat(choice(["ab", "c"]), 1), "(ab|c)+"),
        (repeat(sequence(repeat(regex(r"\w"), 1), " "), 5, 50), r"(\w+ ){5,50}"),
    ],
)
def test_a_repetition_of_something_regular_is_one_leaf(built, pattern):
    assert built == regex(pattern)


@pytest.mark.parametrize("body", [token(1), text(), choice(map(str, range(1000)))])
def test_other_repetitions_keep_their_body(body):
    assert repeat(body, 2, 9) == Repeat(body, 2, 9)


def test_grammars_are_equal_by_structure():
    assert {sequence("a", choice(["b", "c"]))} == {sequence(literal("a"), "", choice(["c", "b"]))}
    assert choice(["ab", "c"]) != choice(["a", "bc"])
    assert token(1) != token("1")


def test_a_string_enum_member_stands_for_its_value():
    assert literal(enum.StrEnum("Colour", ["red"]).red) == literal("red")


def test_text_holds_none_of_its_excludes():
    grammar = text(excludes=["ab", "bb"])
    for sample in all_texts("ab", 4):
        assert matches(grammar, sample) == ("ab" not in sample and "bb" not in sample)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: literal(3), "must be a string, not int"),
        (lambda: literal("\ud800"), "lone surrogate"),
        (lambda: choice([]), "at least one string"),
        (lambda: choice("abc"), "a list of strings"),
        (lambda: choice(["a", None]), "not NoneType"),
        (lambda: one_of(), "at least one part"),
        (lambda: sequence("a", {"type": "string"}), "goes through json_schema"),
        (lambda: repeat("a", -1), "min must be a whole number"),
        (lambda: repeat("a", 0, 2.5), "max must be a whole number"),
        (lambda: repeat("a", True), "min must be a whole number"),
        (lambda: repeat("a", 3, 2), r"min \(3\) is above max \(2\)"),
        (lambda: text(excludes="ab"), "a list of strings"),
        (lambda: text(excludes=[""]), "empty string"),
        (lambda: text(max_tokens=-1), "max_tokens must be"),
        (lambda: token(-1), "id or its spelling"),
        (lambda: token(""), "id or its spelling"),
    ],
)
def test_a_bad_argument_is_named(build, message):
    with pytest.raises(GrammarError, match=message):
        build()


def test_a_count_has_a_limit():
    with pytest.raises(LimitError, match="MAX_COUNT"):
        repeat("a", 0, 2**31)


def test_depth_never_ends_in_a_recursion_error():
    grammar, junk = literal("x"), []
    for _ in range(20_000):
        grammar, junk = sequence("(", grammar, ")"), [junk]
    assert copy.deepcopy(grammar) == grammar
    for build in (token, lambda bound: repeat("a", bound), lambda item: dispatch([item])):
        with pytest.raises(GrammarError, match=r"\[\[\[\.\.\.\]"):
            build(junk)
