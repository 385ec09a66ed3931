"""The syntax of patterns: each construct, each error, and noise."""

import re
import unicodedata

import pytest

from agentgrammar.errors import GrammarError
from agentgrammar.grammar import regex
from agentgrammar.grammar.regular import accepts, pattern_automaton
from tests.grammar.sampling import check_invariants, mutated, seeded

PROBES = [
    *"abckKKsSſzAZ09_-]^[\\.{}# \t\n\x00\x07\x08éÉαΣσς森🦊",
    *["", "ab", "aB", "AB", "Ab", "aa", "aaa", "a b", "a\nb", "a{", "a{x}", "a]", "a-", "a\n"],
]

SHARED_WITH_PYTHON = [
    r"[^α-ω]",
    r"[z-龠]",
    r"[]a]",
    r"[^]a]",
    r"[a-]",
    r"[-a]",
    r"[\]\\^]",
    r"[\b\a]",
    r"\x61\u0062",
    r"\U0001F98A",
    r"\N{GREEK SMALL LETTER ALPHA}",
    r"\0|\141",
    r"\.|\-|\ |\#",
    r"a{",
    r"a{x}",
    r"a]",
    r"a{,2}",
    r"a{2,}?",
    r"a??b+?",
    r"(?P<first>a)(?:b)",
    r"a(?#comment)*",
    r"(?i)ab",
    r"(?i)[^k]",
    r"(?i)[r-t]|é|σ",
    r"(?ia)k|é",
    r"a(?i:b)",
    r"(?i)a(?-i:b)",
    r"(?s)a.b",
    r"(?m)^a$\n^b$",
    r"(?x) a [ ] b  # comment",
    r"(?x) a +",
    r"\Aab\Z",
    r"^a$|^b$|c",
    r"(^|a)b($|c)",
    r"a\Bb|a\b.b",
    r"(?!a$)\w{1,2}(?<![0-9éÉαΣσς森Kſ])",
]


@pytest.mark.parametrize("pattern", SHARED_WITH_PYTHON)
def test_syntax_means_what_it_does_in_python(pattern):
    automaton = pattern_automaton(pattern, search=False)
    expected = [text for text in PROBES if re.fullmatch(pattern, text)]
    assert expected
    assert [text for text in PROBES if accepts(automaton, text)] == expected


@pytest.mark.parametrize(
    ("pattern", "meaning"),
    [
        (r"\d", "[0-9]"),
        (r"\w", "[A-Za-z0-9_]"),
        (r"(?i)\W", "[^A-Za-z0-9_]"),
        (r"[^\S\u0080-\uffff]", r"[ \t\n\v\f\r]"),
        (r".", r"[^\n\r\u2028\u2029]"),
        (r"[^]", r"[\s\S]"),
        (r"[]|a", "a"),
        (r"[\w-.]", r"[\w.\-]"),
        (r"[a-\d]", r"[a\-0-9]"),
        (r"\u{1F98A}\x{1F98A}\uD83E\uDD8A", "🦊🦊🦊"),
        (r"[\uD83E\uDD8A-\uD83E\uDD8C]", "[🦊-🦌]"),
        (r"\cJ\/", "\n/"),
        (r"(?<year>a)\z", "a"),
        (r"[[:xdigit:]][[:^digit:]]", r"[0-9a-fA-F]\D"),
        (r"\pL\P{Lu}", r"\p{Letter}\p{^Lu}"),
        (r"[^\P{Script=Greek}]", r"\p{Greek}"),
        (r"a(?i)b", "a[bB]"),
    ],
)
def test_ecmascript_and_rust_syntax(pattern, meaning):
    assert pattern_automaton(pattern, search=False) == pattern_automaton(meaning, search=False)


@pytest.mark.parametrize("name", ["L", "Lu", "Nd", "Zs", "P"])
def test_general_categories_agree_with_unicodedata(name):
    automaton = pattern_automaton(rf"\p{{{name}}}", search=False)
    for char in map(chr, range(0, 0x20000, 61)):
        category = unicodedata.category(char)
        if category != "Cn":  # Python's tables may be older
            assert accepts(automaton, char) == category.startswith(name), char


@pytest.mark.parametrize(
    ("pattern", "position", "cause"),
    [
        (r"(a)b\1", 4, "back-reference"),
        (r"(?<n>a)\k<n>", 7, "back-reference"),
        (r"(?P<n>a)(?P=n)", 8, "back-reference"),
        (r"ab(c", 2, "never closed"),
        (r"a[bc", 1, "never closed"),
        (r"a[b-", 1, "never closed"),
        (r"ab)", 2, "closes no group"),
        (r"a|*", 2, "nothing to repeat"),
        (r"a{2}{3}", 4, "nothing to repeat"),
        (r"a(?i)*", 1, "can't be repeated"),
        (r"a{3,2}", 1, "out of order"),
        (r"[ab-a]", 2, "out of order"),
        (r"a*+", 2, "possessive"),
        (r"(?>a)", 0, "atomic"),
        (r"(a)(?(1)b)", 3, "kind of group"),
        (r"(?L)a", 0, "flag 'L'"),
        (r"(?<=a(?=b))", 5, "lookbehind"),
        (r"(?<=a\b)", 5, "lookbehind"),
        (r"a\q", 1, "not a valid escape"),
        (r"\xZ", 0, "not a valid escape"),
        (r"\u{110000}", 0, "beyond Unicode"),
        (r"\p{Klingon}", 0, "not a Unicode property"),
        (r"\N{NO SUCH}", 0, "no character is named"),
        (r"[[:word:][:nope:]]", 9, "POSIX"),
        (r"[a-z&&[^b]]", 4, "intersection"),
        ("ab\\", 2, "ends in a backslash"),
    ],
)
def test_an_error_gives_its_cause_and_position(pattern, position, cause):
    with pytest.raises(GrammarError, match=f"{cause}.*at position {position} of"):
        regex(pattern)


def test_a_pattern_is_a_string():
    with pytest.raises(GrammarError, match="as a string, not Pattern"):
        regex(re.compile("a"))


def test_noise_raises_only_our_errors():
    pieces = [
        *"()[]{}|*+?^$\\.-,:<>=!#019abipPuxkN \n\ud800",
        "(?",
        "(?<",
        "{2,40}",
        "\\p{",
        "(?x)",
    ]
    outcomes = set()
    for rng in seeded(1500):
        pattern = mutated(rng, rng.choice(SHARED_WITH_PYTHON), pieces)
        try:
            check_invariants(regex(pattern))
            outcomes.add("built")
        except GrammarError:
            outcomes.add("refused")
    assert outcomes == {"built", "refused"}
