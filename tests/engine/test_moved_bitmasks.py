"""A bitmask may have other memory at each step, though it is the same object."""

from functools import partial

import numpy as np
import pytest
import torch

from agentgrammar.engine import Engine, Vocabulary
from agentgrammar.errors import UserError
from tests.engine.driving import new_bitmask, tokens_in

BYTES = Vocabulary.of_bytes()
A, B = b"ab"


@pytest.fixture
def matcher():
    return Engine(BYTES).compile("ab").matcher()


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
    engine, bitmask = Engine(BYTES), make(new_bitmask(BYTES, 2))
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
    bitmask = make(new_bitmask(BYTES, 2))
    matcher.fill_bitmask(bitmask, 1)
    shrink(bitmask)
    with pytest.raises(UserError, match="no row 1"):
        matcher.fill_bitmask(bitmask, 1)


def test_a_tensor_that_was_given_other_data_is_checked_again(matcher):
    bitmask = torch.tensor(new_bitmask(BYTES))
    matcher.fill_bitmask(bitmask)
    bitmask.data = bitmask.float()
    with pytest.raises(UserError, match="is float32"):
        matcher.fill_bitmask(bitmask)
