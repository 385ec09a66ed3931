"""A cut is reported exactly where the back end made one, and forbidden output is located."""

import pytest

from agentgrammar import ModelError
from agentgrammar.engine import Engine, Vocabulary
from agentgrammar.grammar import sequence, tag, text
from agentgrammar.grammar.nodes import Labelled
from agentgrammar.grammar.spans import SpanText
from agentgrammar.models import ScriptedModel, TextChunk, TokenChunk
from agentgrammar.turns.chunk_reader import ChunkReader
from tests.scripts import tokenizer_with

GRAMMAR = sequence(
    tag("<|im_start|>", Labelled("first", text(max_tokens=3)), "</a>"),
    tag("<b>", Labelled("second", text(max_tokens=2)), "</b>"),
)


@pytest.fixture(scope="module")
def engine():
    return Engine(Vocabulary.from_tokenizer(tokenizer_with()), jit="off")


def reader_of(grammar, vocabulary=None):
    model = ScriptedModel([])
    model.vocabulary = vocabulary
    return ChunkReader(grammar, model)


@pytest.mark.parametrize("first", [[], [" one"], [" one", " two"], [" one", " two", " three"]])
@pytest.mark.parametrize("second", [[], [" one"], [" one", " two"]])
def test_a_cut_is_where_the_matcher_allows_no_more_text(engine, first, second):
    """A closing marker's first token could be text, and may spend the budget as such."""
    encode = tokenizer_with().encode
    matcher, reader = engine.compile(GRAMMAR).matcher(), reader_of(GRAMMAR, engine.vocabulary)
    expected = []

    def write(*texts):
        for token in (token for one in texts for token in encode(one)):
            assert matcher.accept(token)
            list(reader.read(TokenChunk(token, budget_spent=matcher.budget_spent)))

    for label, opening, words in (("first", "<|im_start|>", first), ("second", "</a><b>", second)):
        write(opening, *words)
        assert matcher.budget_spent != matcher.fork().accept(*encode(" more"))
        expected += [label] * matcher.budget_spent
    write("</b>", "<|im_end|>")
    list(reader.finish())
    assert reader.cuts == expected
    assert ("first" in expected, "second" in expected) == (len(first) == 3, len(second) == 2)


@pytest.mark.parametrize(("second", "cuts"), [("abcd", []), ("abcdefgh", ["second"])])
def test_text_is_measured_by_the_models_tokenizer(second, cuts):
    reader = reader_of(GRAMMAR)
    list(reader.read(TextChunk(f"<|im_start|>ab</a><b>{second}</b>", 1)))
    assert reader.cuts == cuts


def test_text_that_overspends_is_an_error():
    with pytest.raises(ModelError, match="the second has 3 tokens, over its budget of 2"):
        list(reader_of(GRAMMAR).read(TextChunk("<|im_start|></a><b>abcdefghijk</b>", 1)))


def test_forbidden_text_is_quoted_across_chunks():
    reader = reader_of(sequence("abc", "def"))
    list(reader.read(TextChunk(b"abc", 1)))
    pieces = reader.read(TextChunk(b"dx", 1))
    assert next(pieces) == (SpanText("d"), 3)
    with pytest.raises(ModelError, match="at byte 4: 'x' can't follow 'abcd'"):
        next(pieces)
