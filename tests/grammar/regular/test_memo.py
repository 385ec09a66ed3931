"""The memo keeps what fits in its bytes, whatever the number of entries."""

from agentgrammar.grammar import regex
from agentgrammar.grammar.regular.memo import Memo


def counted(capacity):
    calls = []

    @Memo(capacity)
    def build(pattern, *, suffix=""):
        calls.append(pattern + suffix)
        return regex(pattern + suffix)

    return build, calls


def test_a_result_is_built_once_for_its_arguments():
    build, calls = counted(100_000)
    for _ in range(2):
        assert build("a+") != build("a+", suffix="b")
    assert calls == ["a+", "a+b"]


def test_large_results_push_out_the_oldest():
    build, calls = counted(150_000)
    patterns = ["a+", r"\p{L}", r"\p{Ll}", r"\p{Lu}"]
    for pattern in [*patterns, patterns[-1], "a+"]:
        build(pattern)
    assert calls == [*patterns, "a+"]


def test_a_result_above_the_capacity_pushes_out_nothing():
    build, calls = counted(10_000)
    for pattern in ["a+", r"\p{L}", "a+", r"\p{L}"]:
        build(pattern)
    assert calls == ["a+", r"\p{L}", r"\p{L}"]
