"""GBNF: its meaning, judged by brute force and by XGrammar; its fusion; its errors."""

import pytest

from agentgrammar.errors import GrammarError, LimitError
from agentgrammar.grammar import choice, ebnf, one_of, regex, sequence, token
from agentgrammar.grammar.nodes import AnyToken, Chars, Rule, descendants
from tests.grammar.sampling import all_texts, check_invariants, mutated, seeded, walks
from tests.reference import matches

ARITHMETIC = r"""
# Left-recursive, ambiguous, and written over several lines.
root ::= sum ("=" sum){0,2}
sum  ::= sum [-+] sum
       | term
term ::= digit+ | "(" ws sum ws ")"
digit ::= [0-9]
ws ::= | " " ws
"""
DISPATCH = """
root ::= "[" body "]"
body ::= TagDispatch(("<", call), ("((", root), excludes=("]",), loop_after_dispatch=LOOP)
call ::= [a]+ ">"
"""
LONGEST = 5


def random_rules(rng):
    """For each rule its alternatives, as lists of `(letter or rule number, suffix)`."""
    symbols = ["a", "b", "a", "b", 0, 1, 2]
    suffixes = ["", "", "", "", "", "?", "*", "{2}"]
    return [
        [
            [(rng.choice(symbols), rng.choice(suffixes)) for _ in range(rng.randint(0, 3))]
            for _ in range(rng.randint(1, 3))
        ]
        for _ in range(3)
    ]


def written(rules):
    names = {"a": '"a"', "b": "[b]", 0: "root", 1: "one", 2: "two"}
    return "\n".join(
        f"{names[index]} ::= "
        + " | ".join(" ".join(names[symbol] + suffix for symbol, suffix in parts) for parts in rule)
        for index, rule in enumerate(rules)
    )


def short_texts(rules):
    """All that the first rule derives, up to `LONGEST` letters, as a least fixed point."""

    def joined(left, right):
        return {a + b for a in left for b in right if len(a + b) <= LONGEST}

    known, before = {"a": {"a"}, "b": {"b"}, 0: set(), 1: set(), 2: set()}, None
    while known != before:
        before = dict(known)
        for index, rule in enumerate(rules):
            for parts in rule:
                texts = {""}
                for symbol, suffix in parts:
                    for _ in range({"*": LONGEST, "{2}": 2}.get(suffix, 1)):
                        longer = joined(texts, known[symbol])
                        texts = texts | longer if suffix in ("?", "*") else longer
                known[index] = known[index] | texts
    return known[0]


def test_random_grammars_match_what_they_derive():
    texts = all_texts("ab", LONGEST)
    for rng in seeded(120):
        rules = random_rules(rng)
        expected = short_texts(rules)
        try:
            grammar = ebnf(written(rules))
        except GrammarError:
            assert not expected
            continue
        check_invariants(grammar)
        for text in ["", *rng.sample(texts, 10), *sorted(expected)[-4:]]:
            assert matches(grammar, text) == (text in expected), (written(rules), text)


def test_left_recursion_and_ambiguity():
    grammar = ebnf(ARITHMETIC)
    assert matches(grammar, "1+2-( 3+40  )=5=6")
    assert not matches(grammar, "1+2-(3")
    assert not matches(grammar, "1=2=3=4")


def test_walks_through_the_masks_are_what_xgrammar_accepts(xgrammar_matches):
    assert all(
        map(
            xgrammar_matches(ebnf=ARITHMETIC.replace("::= |", '::= "" |')),
            walks(ebnf(ARITHMETIC), 20),
        )
    )


def test_line_ends_and_a_byte_order_mark_change_nothing():
    assert ebnf("\ufeff" + ARITHMETIC.replace("\n", "\r\n")) == ebnf(ARITHMETIC)


def test_rule_names_and_order_change_nothing():
    lines = ARITHMETIC.replace("\n       |", " |").replace("sum", "total").splitlines()
    assert ebnf("\n".join(reversed(lines))) == ebnf(ARITHMETIC)


@pytest.mark.parametrize(
    ("rules", "pattern"),
    [
        (r'root ::= "\x41\u00e9\U0001F98A\ud83e\udd8a\n\"\\\e"', 'Aé🦊🦊\n"\\\\\x1b'),
        (r"root ::= [^\]\-a-c\x00-\x1f] [+-] [^] .", r"[^\]\-a-c\x00-\x1f][+-][^][^]"),
        ('root ::= "#" [#]? # a comment', "##?"),
        ('root ::= ( ) "" "a"{0} "b"{2,} "c"{ 1, 3 } "d"{0, -1}', "b{2,}c{1,3}d*"),
        ('root ::= a-1 a.b\na-1 ::= "x"+? (= "y")\na.b\n  ::= "y"', "x*y"),
        ("root ::= letter (letter | [0-9])*\nletter ::= [a-z]", "[a-z][a-z0-9]*"),
        ("root ::= ([ \\t] root)?", "[ \t]*"),
        ('root ::= "" | [a-z] root | "\\\\" [nt] root', r"([a-z]|\\[nt])*"),
        ('root ::= root "," [0-9] | [0-9]', "[0-9](,[0-9])*"),
        ('root ::= word{5,50}\nword ::= [a-z]+ " "', "([a-z]+ ){5,50}"),
        ('root ::= "x"{1,100000}', "x{1,100000}"),
        ('root ::= "a" | never\nnever ::= "b" never', "a"),
        ('root ::= Regex("a+b")', "a+b"),
    ],
)
def test_regular_rules_are_the_leaf_that_their_pattern_is(rules, pattern):
    assert ebnf(rules) == regex(pattern)


def test_a_loop_in_a_recursive_rule_is_one_leaf():
    grammar = ebnf('root ::= digit+ | "(" root ")"\ndigit ::= [0-9]')
    assert isinstance(grammar, Rule)
    assert {node for node in descendants(grammar) if isinstance(node, Chars)} == {regex("[0-9]+")}


def test_many_literals_are_a_choice():
    names = [f"name {number}" for number in range(3000)]
    assert ebnf("root ::= " + " | ".join(f'"{name}"' for name in names)) == choice(names)


def test_tokens_in_both_notations():
    parts = [token("<think>"), token(7), AnyToken(["</think>"]), AnyToken([8])]
    assert ebnf("root ::= <think> <[7]> !</think> !<[8]>") == sequence(*parts)
    assert ebnf("root ::= Token(1, 2) ExcludeToken(3, 4)") == sequence(
        one_of(token(1), token(2)), AnyToken([3, 4])
    )


@pytest.mark.parametrize("loop", ["true", "false"])
def test_tag_dispatch_agrees_with_xgrammar(loop, xgrammar_matches):
    rules = DISPATCH.replace("LOOP", loop)
    theirs = xgrammar_matches(ebnf=rules)
    verdicts = set()
    for rng in seeded(200):
        text = "[" + "".join(rng.choices(["<", "<a>", "(", "(([x]", "x", "]"], k=3)) + "]"
        verdicts.add(theirs(text))
        assert matches(ebnf(rules), text) == theirs(text), text
    assert verdicts == {False, True}


def test_what_xgrammar_prints_reads_back(xgrammar):
    schema = '{"type": "array", "items": {"type": "object"}, "maxItems": 2}'
    grammar = ebnf(str(xgrammar.Grammar.from_json_schema(schema)))
    assert matches(grammar, '[{"a": [1.5, "\\n"]}, {}]')
    assert not matches(grammar, "[{}, {}, {}]")


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ("", "line 1, column 1: there is no rule named 'root'"),
        ('"a"', "line 1, column 1: expected a rule"),
        ('root = "a"', "line 1, column 1: expected a rule"),
        ('root ::= "a"\n  | missing', "line 2, column 5: the rule 'missing' is not defined"),
        ('root ::= "a"\r\nroot ::= "b"', "line 2, column 1: .* already defined, at line 1"),
        ('root ::= "a\n', "line 1, column 10: this literal is not closed"),
        ("root ::= 'a'", "line 1, column 10: a literal goes in double quotes"),
        ("root ::= [a-z", "line 1, column 10: this class is not closed"),
        ("root ::= [az-b]", "line 1, column 12: this range is out of order"),
        (r"root ::= [\d]", "line 1, column 11: .* write out the characters"),
        (r'root ::= "a\u12"', "line 1, column 12: .* takes 4 hexadecimal digits"),
        (r'root ::= "\U00110000"', "line 1, column 11: .* beyond Unicode"),
        (r'root ::= "\ud800"', "line 1, column 10: .* lone surrogate"),
        ('root ::= ("a"\nb ::= "b"', r"line 1, column 10: this '\(' is never closed"),
        ('root ::= "a")', r"line 1, column 13: this '\)' closes no group"),
        ("root ::= *", "line 1, column 10: .* nothing to repeat"),
        ('root ::= "a"{3,2}', "line 1, column 13: the count .* is out of order"),
        ('root ::= "a"{x}', "line 1, column 13: a count is written"),
        ('root ::= "a";', "line 1, column 13: unexpected ';'"),
        ('root ::= (= "a") "b"', "line 1, column 10: a lookahead hint must end its rule"),
        ('root[max_tokens=3] ::= "a"', "line 1, column 1: rule options .*max_tokens"),
        ('\nroot ::= "a" root', "line 2, column 1: 'root' matches no text"),
        ("root ::= TagDispatch(stop_eos=true)", "column 10: in TagDispatch.*'stop_eos'"),
        ('root ::= TagDispatch("a")', r"expected \(literal, rule\)"),
        ('root ::= Token("a")', "expected a list of token ids"),
        ('root ::= Regex("(")', "column 10: in Regex.*position 0"),
        (b"root ::= x", "as a string, not bytes"),
    ],
)
def test_an_error_gives_line_column_and_cause(rules, message):
    with pytest.raises(GrammarError, match=message):
        ebnf(rules)


@pytest.mark.parametrize(
    ("rules", "limit"),
    [
        ("root ::= " + "(" * 100_000, "MAX_GROUP_DEPTH"),
        ("root ::= Token" + "(" * 100_000, "MAX_GROUP_DEPTH"),
        ('root ::= "a"' + "{1000000}" * 1000, "MAX_GROUP_DEPTH"),
        ('root ::= "a"{99999999999}', "MAX_COUNT"),
        (" " * 1_000_001, "MAX_EBNF_LENGTH"),
    ],
    ids=lambda value: value[:24],
)
def test_a_limit_is_named(rules, limit):
    with pytest.raises(LimitError, match=limit):
        ebnf(rules)


@pytest.mark.parametrize("link", ['"a" NEXT', "NEXT NEXT", '(NEXT "a")* | "b"', "NEXT | root [a]"])
def test_a_long_chain_of_rules_builds(link):
    rules = [f"r{at} ::= " + link.replace("NEXT", f"r{at + 1}") for at in range(1200)]
    grammar = ebnf("\n".join(["root ::= r0", *rules, 'r1200 ::= "z"']))
    assert grammar.nullable == ("*" in link)


def test_noise_raises_only_our_errors():
    pieces = [*'()[]{}|*+?"\\.-,=<>!#^01ax \n\r\ud800', "::=", "root", "Token(", "{2,40}", "true"]
    outcomes = set()
    for rng in seeded(600):
        rules = mutated(rng, rng.choice([ARITHMETIC, DISPATCH.replace("LOOP", "false")]), pieces)
        try:
            check_invariants(ebnf(rules))
            outcomes.add("built")
        except GrammarError:
            outcomes.add("refused")
    assert outcomes == {"built", "refused"}
