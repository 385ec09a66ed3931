"""The bitmask that a matcher filled last, which Python has checked and keeps alive.

The same object may have other memory at the next step: `share_memory_()` and `.data =` move a
tensor's, and `resize()` an array's. So each step asks again where it is and how large.
"""

from agentgrammar.engine.jit.language import I32, U32, Ref, Struct, View, call_python


class Shape(Struct):
    first: int
    second: int  # only with two dimensions


class NumpyArray(Struct):
    """What follows the object header in NumPy 2's ABI. It is free to read, unlike a buffer."""

    data: int
    dimensions: I32
    shape: Ref[Shape]


class Bitmask(Struct):
    identity: int  # its `id()`
    rows: View[U32]
    address: int  # of `rows`
    array: Ref[NumpyArray]  # if it is no tensor
    get_address: int  # for a tensor, the `id()`s of two Python functions
    get_bytes: int

    def is_same(self, identity: int) -> bool:
        if identity != self.identity:
            return False
        if self.get_address:
            same_size = call_python(self.get_bytes) == 4 * len(self.rows)
            return same_size and call_python(self.get_address) == self.address
        array = self.array
        if array.data != self.address or not 1 <= array.dimensions <= 2:
            return False
        words = array.shape.first * (array.shape.second if array.dimensions == 2 else 1)
        return words == len(self.rows)
