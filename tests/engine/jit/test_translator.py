"""Kernels are plain Python too, so where they use no arrays the interpreter is the oracle."""

import itertools
import random
from array import array

import pytest

from agentgrammar.engine.jit.language import (
    I32,
    U8,
    U32,
    Ref,
    Struct,
    Vec,
    View,
    count_ones,
    footprint,
    release,
    trailing_zeros,
)
from agentgrammar.engine.jit.layout import TranslationError
from agentgrammar.engine.jit.library import allocate, load_library

SEVEN = 7


class Refused(Exception):
    pass


class Pair(Struct):
    small: U8
    signed: I32 = -1
    flag: bool = False


class Store(Struct):
    pairs: Vec[Pair]
    words: Vec[U32]
    latest: Ref[Pair]

    def add(self, small: int) -> None:
        self.pairs.append(Pair(small, flag=small > 2))
        self.latest = self.pairs[len(self.pairs) - 1]


def arithmetic(a: int, b: int) -> int:
    a, b = b, a
    a += SEVEN
    return ((a * b - ~a) ^ (-b >> 2) | (a & 5) << 3) + min(a, b) - max(a, b)


def logic(a: int, b: int) -> int:
    if (a and not b) or 1 < a <= b:
        return 1 if a != b else 2
    if a >= 0 > b:
        return int(a == 3)
    return 4


def loops(a: int, b: int) -> int:
    total = 0
    for i in range(a, b):
        if i == 2:
            continue
        j = i
        while True:
            j += 1
            if j > 4:
                break
            total += j
    for i in range(b):
        total += i
    return total


def recursion(a: int, b: int) -> int:
    return b if a <= 0 else recursion(b=b + a, a=a - 1)


def refuse_negative(a: int) -> bool:
    if a < 0:
        raise Refused(a)
    return True


def short_circuit(a: int, b: int) -> bool:
    return a > 0 and refuse_negative(b)


def bits(word: int) -> int:
    return count_ones(word) * 100 + trailing_zeros(word)


def fill(store: Store, count: int) -> int:
    for small in range(count):
        store.add(small)
        store.pairs.append(store.pairs[0])
    total = 0
    for pair in store.pairs[2:]:
        total += pair.small + pair.signed + int(pair.flag)
    return total


def copy_out(store: Store, words: View[U32], length: int, out: View[U32]) -> int:
    store.words.extend(words)
    store.words.resize(length)
    out.copy_from(store.words)
    return footprint(store)


def empty(store: Store) -> int:
    release(store)
    return footprint(store)


def find(data: View[U8], byte: int) -> int:
    return data.find(byte)


def poke(data: View[U8], index: int, value: int) -> None:
    data[index] = value


def window(data: View[U8], start: int, stop: int) -> int:
    return len(data[start:stop])


PURE = [arithmetic, logic, loops, recursion]
KERNELS = [*PURE, short_circuit, bits, fill, copy_out, empty, find, poke, window]


@pytest.fixture(scope="module", params=[False, True], ids=["unchecked", "checked"])
def native(request):
    return load_library(KERNELS, [Refused], checked=request.param)


@pytest.mark.parametrize("kernel", PURE)
def test_native_code_computes_what_python_does(native, kernel):
    for a, b in itertools.product(range(-4, 8), repeat=2):
        assert native[kernel](a, b) == kernel(a, b), (a, b)


def test_bit_counts(native):
    for word in [random.Random(seed).getrandbits(63) for seed in range(50)]:
        assert native[bits](word) == word.bit_count() * 100 + (word & -word).bit_length() - 1


def test_an_error_unwinds_to_python_with_its_number(native):
    assert native[short_circuit](0, -5) is False
    assert native[short_circuit](1, 5) is True
    with pytest.raises(Refused) as caught:
        native[short_circuit](1, -5)
    assert caught.value.args == (-5,)


def test_structs_keep_their_fields_while_a_vec_grows(native):
    _memory, store = allocate(Store)
    assert native[fill](store, 200) == sum(small - 2 + (small > 2) for small in range(1, 200))
    assert native[empty](store) == 0


def test_a_vec_grows_with_zeros(native):
    _memory, store = allocate(Store)
    out = array("I", [9] * 4)
    assert native[copy_out](store, array("I", [2**32 - 1, 5]), 4, out) == 16
    assert list(out) == [2**32 - 1, 5, 0, 0]
    native[empty](store)


def test_find(native):
    assert [native[find](b"abca", byte) for byte in b"acz"] == [0, 2, -1]


def test_running_out_of_memory_is_an_error(native):
    _memory, store = allocate(Store)
    with pytest.raises(MemoryError):
        native[copy_out](store, b"", 2**52, bytearray())


@pytest.mark.parametrize("arguments", [(b"",), (b"", "x"), (7, 7), (b"", 1, 2)])
def test_bad_arguments_are_type_errors(native, arguments):
    with pytest.raises(TypeError):
        native[find](*arguments)


def test_buffers_are_released_after_a_failure(native):
    data = bytearray(4)
    with pytest.raises(OverflowError):
        native[find](data, 2**64)
    data.append(0)  # a BufferError, were the buffer still held


def test_checked_mode_catches_what_would_corrupt_memory():
    checked = load_library(KERNELS, [Refused], checked=True)
    for index in (-1, 4):
        with pytest.raises(IndexError):
            checked[poke](bytearray(4), index, 0)
    for start, stop in ((0, 5), (3, 2), (-1, 2)):
        with pytest.raises(IndexError):
            checked[window](bytes(4), start, stop)
    with pytest.raises(OverflowError):
        checked[poke](bytearray(4), 0, 256)


def divides(a: int) -> int:
    return a // 2


def changes_type(a: int) -> int:
    a = a > 0
    return int(a)


def builds_a_list(a: int) -> int:
    return len([a])


@pytest.mark.parametrize("kernel", [divides, changes_type, builds_a_list])
def test_python_outside_the_language_is_refused_by_line(kernel):
    line = kernel.__code__.co_firstlineno + 1
    with pytest.raises(TranslationError, match=f"{kernel.__name__}, line {line}"):
        load_library([kernel])
