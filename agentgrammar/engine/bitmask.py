"""Checks a caller's bitmask once, so that each fill after the first is a pointer comparison."""

from typing import Any, NamedTuple

import numpy as np

from agentgrammar.errors import UserError


class Bitmask(NamedTuple):
    source: Any
    memory: memoryview  # while this is held, the source can't be resized or freed
    rows: int


UNSET = Bitmask(object(), memoryview(b""), 0)


def checked_bitmask(source: Any, words: int) -> Bitmask:
    array = source
    if not isinstance(source, np.ndarray):
        if not hasattr(source, "numpy"):
            raise UserError(f"a bitmask is a NumPy array or a tensor, not {type(source).__name__}")
        try:
            array = source.numpy()
        except (TypeError, RuntimeError) as error:
            raise UserError(f"a bitmask must be an int32 tensor on the CPU: {error}") from error
    if array.dtype != np.int32 or array.ndim not in (1, 2) or array.shape[-1] != words:
        raise UserError(
            f"the bitmask is {array.dtype} of shape {array.shape}, not int32 of shape "
            f"(rows, {words}); if the logits are wider than the vocabulary, give it their size="
        )
    if not (array.flags.c_contiguous and array.flags.writeable and array.flags.aligned):
        raise UserError("a bitmask must be contiguous and writable")
    return Bitmask(source, array.data, array.size // words)
