"""`fill_bitmask` and `accept` run natively when warm, and still behave as Python methods do."""

import gc
import sys
import weakref
from functools import partial

import numpy as np
import pytest
import torch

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


@pytest.mark.parametrize("wrap", [np.asarray, torch.from_numpy])
def test_a_warm_step_runs_no_python(matcher, wrap):
    bitmask, calls = wrap(rows()), []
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


@pytest.mark.parametrize("batched", [False, True], ids=["alone", "batched"])
@pytest.mark.parametrize(
    ("make", "move"),
    [
        (torch.tensor, lambda tensor: tensor.share_memory_()),
        (torch.tensor, lambda tensor: setattr(tensor, "data", tensor.clone())),
        (torch.tensor, lambda tensor: tensor.set_(tensor.clone())),
        (np.array, lambda array: array.resize((100_000, array.shape[1]), refcheck=False)),
    ],
    ids=["share_memory_", "data", "set_", "resize"],
)
def test_a_bitmask_that_has_moved_is_filled_in_its_new_place(make, move, batched):
    engine, bitmask = Engine(BYTES), make(rows(2))
    matcher = engine.compile("ab").matcher()
    fill = partial(engine.fill_bitmasks, [matcher]) if batched else matcher.fill_bitmask
    fill(bitmask)
    move(bitmask)
    matcher.accept(A)
    fill(bitmask)
    assert tokens_in(np.asarray(bitmask)[0]) == {B}


@pytest.mark.parametrize(
    ("make", "shrink"),
    [
        (torch.tensor, lambda tensor: setattr(tensor, "data", tensor[:1])),
        (np.array, lambda array: array.resize((1, array.shape[1]), refcheck=False)),
    ],
    ids=["tensor", "array"],
)
def test_a_bitmask_that_has_shrunk_in_place_loses_its_rows(matcher, make, shrink):
    bitmask = make(rows(2))
    matcher.fill_bitmask(bitmask, 1)
    shrink(bitmask)
    with pytest.raises(UserError, match="no row 1"):
        matcher.fill_bitmask(bitmask, 1)


def test_a_tensor_that_was_given_other_data_is_checked_again(matcher):
    bitmask = torch.tensor(rows())
    matcher.fill_bitmask(bitmask)
    bitmask.data = bitmask.float()
    with pytest.raises(UserError, match="is float32"):
        matcher.fill_bitmask(bitmask)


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
