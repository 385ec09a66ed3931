"""The bitmask that hosts give us: int32, of shape `(rows, words)`, in NumPy or a CPU tensor."""

from typing import Any

import numpy as np

from agentgrammar.errors import UserError


def rows_of(source: Any, words: int) -> memoryview:
    """Its memory, which is valid until the caller moves or resizes the bitmask."""
    array = source
    if not isinstance(source, np.ndarray):
        if not (hasattr(source, "numpy") and hasattr(source, "data_ptr")):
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
    return memoryview(array.data)
