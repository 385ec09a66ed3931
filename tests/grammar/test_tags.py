"""Tags and dispatch: where free text ends, what a trigger commits to, and the errors."""

import pytest

from agentgrammar.errors import GrammarError, LimitError
from agentgrammar.grammar import dispatch, one_of, regex, repeat, sequence, tag, text
from tests.grammar.sampling import all_texts
from tests.reference import matches

F = tag("<f=a>", regex("[0-9]+"), "</f>")
G = tag("<f=b>", text(), "</f>")


@pytest.mark.parametrize("end", ["b", "aa", "aba"])
def test_text_in_a_tag_ends_at_the_first_end(end):
    grammar = tag("<", text(), end)
    for rest in all_texts("ab", 5):
        assert matches(grammar, "<" + rest) == (0 <= rest.find(end) == len(rest) - len(end))


@pytest.mark.parametrize(
    "content",
    [
        sequence(text(), "x"),
        one_of("y", text()),
        repeat(sequence(text(), "x"), 1, 2),
        tag("", text(), ""),
        dispatch([F]),
    ],
)
def test_the_end_is_kept_out_of_text_at_any_depth(content):
    grammar = tag("[", content, "]")
    assert matches(grammar, "[ax]")
    assert not matches(grammar, "[a]x]")


def test_an_inner_tag_shields_its_text_from_the_outer_end():
    assert matches(tag("[", tag("(", text(), ")"), "]"), "[(])]")


def test_a_trigger_commits_to_one_of_its_tags():
    grammar = dispatch([F, G], triggers=["<f="])
    assert matches(grammar, "so <f=a>1</f> and <f=b><f=</f> <f")
    assert not matches(grammar, "so <f=c>")
    assert not matches(grammar, "so <f=a>x</f>")
    assert not matches(grammar, "so <f=a>1")


def test_by_default_each_begin_is_its_own_trigger():
    assert matches(dispatch([F, G]), "so <f=c>")


def test_tags_are_counted():
    grammar = dispatch([F], min_tags=1, max_tags=2)
    verdicts = [matches(grammar, " <f=a>1</f>" * count) for count in range(4)]
    assert verdicts == [False, True, True, False]


def test_excludes_hold_for_the_text_and_not_for_the_tags():
    grammar = dispatch([G], excludes=["no"])
    assert matches(grammar, "<f=b>no</f>")
    assert not matches(grammar, "<f=b></f>no")


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: tag("", "", ""), "is empty"),
        (lambda: tag(None, "x", ""), "begin must be a string"),
        (lambda: tag("<", int, ">"), "goes through json_schema"),
        (lambda: dispatch([]), "at least one tag"),
        (lambda: dispatch(F), "a list of tags"),
        (lambda: dispatch([F, "<g>"]), r"tags\[1\] is '<g>'; build it with tag"),
        (lambda: dispatch([tag("", "x", ">")]), r"tags\[0\].*empty begin"),
        (lambda: dispatch([F, G, F]), r"tags\[0\] \('<f=a>'.*tags\[2\].*can't be told apart"),
        (lambda: dispatch([F, G], triggers=["<f=a"]), r"no trigger for tags\[1\] \('<f=b>'"),
        (lambda: dispatch([F], triggers=["<f", "<g"]), "'<g' starts no tag"),
        (lambda: dispatch([F], triggers="<f"), "a list of strings"),
        (lambda: dispatch([F], triggers=[""]), "empty string"),
        (lambda: dispatch([F], min_tags=2, max_tags=1), "min_tags .* is above max_tags"),
    ],
)
def test_a_mistake_names_the_tags(build, message):
    with pytest.raises(GrammarError, match=message):
        build()


def test_text_may_not_lie_endlessly_deep():
    content = text()
    for _ in range(5000):
        content = sequence("a", content)
    with pytest.raises(LimitError, match="MAX_TEXT_DEPTH"):
        tag("<", content, ">")
