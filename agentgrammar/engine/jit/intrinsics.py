"""The functions and array methods that the kernel language provides, as IR."""

from collections.abc import Callable
from typing import Any, Final

from agentgrammar.engine.jit import language
from agentgrammar.engine.jit.emitter import Emitter, Value, element_of
from agentgrammar.engine.jit.layout import (
    BOOL,
    INT,
    VOID,
    Record,
    TranslationError,
    Window,
    size_of,
    vectors_in,
)

NONE: Final = Value(VOID, "false")

Intrinsic = Callable[..., Value]
"""Takes the emitter, the line number for checks to report, and the arguments."""


def _on_integers(name: str, *flags: str) -> Intrinsic:
    def call(out: Emitter, line: int, *values: Value) -> Value:
        arguments = ", ".join([*(str(out.convert(value, INT)) for value in values), *flags])
        return Value(INT, out.let(f"call i64 @llvm.{name}.i64({arguments})"))

    return call


def _len(out: Emitter, line: int, array: Value) -> Value:
    return Value(INT, out.length(array))


def _int(out: Emitter, line: int, flag: Value) -> Value:
    return Value(INT, out.let(f"zext {out.convert(flag, BOOL)} to i64"))


def _release(out: Emitter, line: int, owner: Value) -> Value:
    for vector, offset in vectors_in(owner.type):
        out.do(f"call void @free(ptr {out.data(Value(vector, out.offset(owner.name, offset)))})")
    out.zero(owner.name, size_of(owner.type))
    return NONE


def _footprint(out: Emitter, line: int, owner: Value) -> Value:
    total = "0"
    for vector, offset in vectors_in(owner.type):
        array = Value(vector, out.offset(owner.name, offset))
        total = out.let(f"add i64 {total}, {out.bytes_in(array, out.length(array))}")
    return Value(INT, total)


def _address_of(out: Emitter, line: int, struct: Value) -> Value:
    return Value(INT, out.let(f"ptrtoint {struct} to i64"))


def _call_address(out: Emitter, line: int, address: Value, *values: Value) -> Value:
    function = out.let(f"inttoptr {out.convert(address, INT)} to ptr")
    arguments = (str(value) if value.type == INT else f"ptr {out.data(value)}" for value in values)
    out.do(f"call void {function}({', '.join(arguments)})")
    return NONE


def _call_python(out: Emitter, line: int, function: Value) -> Value:
    pointer = out.let(f"inttoptr {out.convert(function, INT)} to ptr")
    return Value(INT, out.let(f"call i64 @call_python(ptr {pointer})"))


def _append(out: Emitter, line: int, vector: Value, value: Value) -> Value:
    if isinstance(value.type, Record):
        # The value may be an element of this very Vec, which growing would move.
        size = size_of(value.type)
        copy = Value(value.type, out.allocate(f"[{size} x i8]"))
        out.move(copy.name, value.name, size)
        value = copy
    index = out.length(vector)
    out.set_length(vector, out.let(f"add i64 {index}, 1"), line)
    out.store(out.element(vector, index, line), value, line)
    return NONE


def _extend(out: Emitter, line: int, vector: Value, values: Value) -> Value:
    start = out.length(vector)
    stop = out.let(f"add i64 {start}, {out.length(values)}")
    out.set_length(vector, stop, line)
    return _copy_from(out, line, out.slice(vector, start, stop, line), values)


def _resize(out: Emitter, line: int, vector: Value, length: Value) -> Value:
    kept = out.let(f"call i64 @llvm.smin.i64(i64 {out.length(vector)}, {out.convert(length, INT)})")
    out.set_length(vector, length.name, line)
    return _zero(out, line, out.slice(vector, kept, length.name, line))


def _clear(out: Emitter, line: int, vector: Value) -> Value:
    out.clear(vector, line)
    return NONE


def _zero(out: Emitter, line: int, array: Value) -> Value:
    out.zero(out.data(array), out.bytes_in(array, out.length(array)))
    return NONE


def _copy_from(out: Emitter, line: int, target: Value, source: Value) -> Value:
    length = out.length(target)
    source = out.slice(out.convert(source, Window(element_of(target))), "0", length, line)
    out.move(out.data(target), out.data(source), out.bytes_in(target, length))
    return NONE


def _find(out: Emitter, line: int, array: Value, byte: Value) -> Value:
    if size_of(element_of(array)) != 1:
        raise TranslationError("find() searches bytes only")
    data = out.data(array)
    wanted = out.let(f"trunc {out.convert(byte, INT)} to i32")
    found = out.let(f"call ptr @memchr(ptr {data}, i32 {wanted}, i64 {out.length(array)})")
    end, start = (out.let(f"ptrtoint ptr {pointer} to i64") for pointer in (found, data))
    missing, index = out.let(f"icmp eq ptr {found}, null"), out.let(f"sub i64 {end}, {start}")
    return Value(INT, out.let(f"select i1 {missing}, i64 -1, i64 {index}"))


FUNCTIONS: Final[dict[Any, Intrinsic]] = {
    len: _len,
    int: _int,
    min: _on_integers("smin"),
    max: _on_integers("smax"),
    language.count_ones: _on_integers("ctpop"),
    language.trailing_zeros: _on_integers("cttz", "i1 false"),
    language.release: _release,
    language.footprint: _footprint,
    language.address_of: _address_of,
    language.call_address: _call_address,
    language.call_python: _call_python,
}

METHODS: Final[dict[str, Intrinsic]] = {
    "append": _append,
    "extend": _extend,
    "resize": _resize,
    "clear": _clear,
    "zero": _zero,
    "copy_from": _copy_from,
    "find": _find,
}
