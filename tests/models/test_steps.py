"""A `StepReader` reports a cut exactly where the matcher made one."""

import pytest

from agentgrammar.engine import Engine, Vocabulary
from agentgrammar.grammar import sequence, tag, text
from agentgrammar.grammar.nodes import Labelled
from agentgrammar.grammar.spans import SpanText
from agentgrammar.models.steps import ForbiddenText, StepReader
from tests.scripts import tokenizer_with

GRAMMAR = sequence(
    tag("<|im_start|>", Labelled("first", text(max_tokens=3)), "</a>"),
    tag("<b>", Labelled("second", text(max_tokens=2)), "</b>"),
)


@pytest.fixture(scope="module")
def engine():
    return Engine(Vocabulary.from_tokenizer(tokenizer_with()), jit="off")


@pytest.mark.parametrize("first", [[], [" one"], [" one", " two"], [" one", " two", " three"]])
@pytest.mark.parametrize("second", [[], [" one"], [" one", " two"]])
def test_a_cut_is_where_the_matcher_allows_no_more_text(engine, first, second):
    encode = tokenizer_with().encode
    matcher = engine.compile(GRAMMAR).matcher()
    reader = StepReader(GRAMMAR, engine.vocabulary)
    cuts, expected = [], []

    def write(*texts):
        tokens = [token for one in texts for token in encode(one)]
        assert all(map(matcher.accept, tokens))
        step = reader.tokens(tokens, finished=matcher.is_finished)
        cuts.extend(step.cuts)
        return step

    for label, opening, words in (("first", "<|im_start|>", first), ("second", "</a><b>", second)):
        write(opening, *words)
        if not matcher.fork().accept(*encode(" more")):
            expected.append(label)
    assert write("</b>", "<|im_end|>").finished
    assert cuts == expected
    assert ("first" in cuts, "second" in cuts) == (len(first) == 3, len(second) == 2)


def test_chunks_of_text_are_charged_to_the_text_that_they_end_in():
    reader = StepReader(GRAMMAR)
    chunks = [b"<|im_start|>", b"a", b"b", b"</a><b>c", b"d", b"</b>"]
    steps = [*(reader.text(chunk, 1) for chunk in chunks), reader.finish()]
    assert [label for step in steps for label in step.cuts] == ["second"]
    assert steps[-1].finished


def test_text_that_stops_short_is_not_finished():
    reader = StepReader(GRAMMAR)
    reader.text(b"<|im_start|>a", 2)
    assert not reader.finish().finished


def test_forbidden_text_is_quoted_across_chunks():
    reader = StepReader(sequence("abc", "def"))
    reader.text(b"abc", 1)
    with pytest.raises(ForbiddenText, match="at byte 4: 'x' can't follow 'abcd'") as caught:
        reader.text(b"dx", 1)
    assert caught.value.step.pieces == [SpanText("d")]
