"""`fill_bitmask` and `accept` run natively when warm, and still behave as Python methods do."""

import gc
import sys
import weakref

import numpy as np
import pytest

from agentgrammar.engine import Engine, Matcher, Vocabulary
from agentgrammar.errors import UserError
from agentgrammar.grammar import regex
from tests.engine.driving import tokens_in

BYTES = Vocabulary.of_bytes()
A, B = b"ab"


@pytest.fixture
def matcher():
    return Engine(BYTES).compile(regex("(ab)+")).matcher()


def rows(count=1):
    return np.zeros((count, -(-BYTES.size // 32)), np.int32)


@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_a_warm_step_runs_no_python(matcher, library):
    bitmask, calls = pytest.importorskip(library).asarray(rows()), []
    matcher.fill_bitmask(bitmask)
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code.co_name))
    try:
        results = matcher.accept(A), matcher.fill_bitmask(bitmask), matcher.accept(A)
    finally:
        sys.setprofile(None)
    assert calls == []
    assert results == (True, None, False)
    assert tokens_in(np.asarray(bitmask)[0]) == {B}


def test_keywords_work(matcher):
    bitmask = rows(2)
    matcher.fill_bitmask(bitmask)
    assert matcher.accept(token=A)
    matcher.fill_bitmask(bitmask, row=1)
    assert [tokens_in(row) for row in bitmask] == [{A}, {B}]


def test_each_bitmask_gets_its_own_mask(matcher):
    first, second = rows(), rows()
    matcher.fill_bitmask(first)
    matcher.accept(A)
    matcher.fill_bitmask(second)
    assert (tokens_in(first[0]), tokens_in(second[0])) == ({A}, {B})


def test_a_fork_checks_the_bitmask_for_itself(matcher):
    bitmask = rows()
    matcher.fill_bitmask(bitmask)
    fork = matcher.fork()
    matcher.fill_bitmask(rows())
    fork.accept(A)
    fork.fill_bitmask(bitmask)
    assert isinstance(fork, Matcher)
    assert tokens_in(bitmask[0]) == {B}


@pytest.mark.parametrize("row", [-1, -2, 1, 2**62])
def test_a_missing_row_of_a_known_bitmask_is_an_error(matcher, row):
    bitmask = rows()
    matcher.fill_bitmask(bitmask)
    with pytest.raises(UserError, match="no row"):
        matcher.fill_bitmask(bitmask, row)


@pytest.mark.parametrize("arguments", [(), ("a",), (1.5,), (A, A)])
def test_wrong_arguments_are_type_errors(matcher, arguments):
    with pytest.raises(TypeError):
        matcher.accept(*arguments)
    assert matcher.accept(A)


def test_a_bound_method_keeps_the_matcher_and_no_cycle_does():
    matcher = Engine(BYTES).compile("ab").matcher()
    accept, alive = matcher.accept, weakref.ref(matcher)
    gc.disable()
    try:
        del matcher
        assert accept(A)
        del accept
        assert alive() is None
    finally:
        gc.enable()
