"""Native fast paths for Python methods, because a Python frame costs a third of a warm step.

The object holds a struct right after its header. A fast path is a method that calls a kernel on
that struct. Given anything unusual (keywords, a bad argument, a signal from the kernel) it calls
the Python method of the same name instead, so that method alone defines the behaviour.
"""

import ctypes
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Final, TypeVar

from agentgrammar.engine.jit.entry_points import c_function, method_definition
from agentgrammar.engine.jit.language import Struct
from agentgrammar.engine.jit.layout import BOOL, Record, size_of
from agentgrammar.engine.jit.translator import Kernel, Signature

T = TypeVar("T")

HEADER_BYTES: Final = object.__basicsize__

_METH_FASTCALL_WITH_KEYWORDS: Final = 0x82
_TPFLAGS_BASETYPE: Final = 1 << 10
_FALLBACK_PREFIX: Final = "_python_"


@dataclass(frozen=True)
class FastPath:
    """The kernel takes integers, returns a bool or nothing, and must be safe to call again."""

    method: str
    kernel: Kernel
    objects: int = 0
    """How many of the first arguments it gets as their `id()`."""
    optional: int = 0
    """How many of the last arguments default to 0."""

    def wrapper(self, symbol: str, kernel: Signature) -> str:
        """The IR of the method `symbol`."""
        count = len(kernel.parameters) - 1
        required = count - self.optional
        fallback = _FALLBACK_PREFIX + self.method
        arguments = ["ptr %struct", *(f"i64 %value{n}" for n in range(count))]
        if kernel.result == BOOL:
            box = ["%flag = zext i1 %value to i64", "%boxed = call ptr @PyBool_FromLong(i64 %flag)"]
        else:
            box = ["call void @Py_IncRef(ptr @_Py_NoneStruct)"]
        lines = [
            f'@{symbol}.name = private constant [{len(fallback) + 1} x i8] c"{fallback}\\00"',
            f"define ptr @{symbol}(ptr %self, ptr %arguments, i64 %count, ptr %keywords)",
            "nounwind {",
            f"%extra = sub i64 %count, {required}",
            f"%counted = icmp ule i64 %extra, {self.optional}",
            "%positional = icmp eq ptr %keywords, null",
            "%usual = and i1 %counted, %positional",
            "br i1 %usual, label %next0, label %python",
            *(line for n in range(count) for line in _unpack(n, by_id=n < self.objects)),
            f"next{count}:",
            f"%struct = getelementptr i8, ptr %self, i64 {HEADER_BYTES}",
            f"%pair = call {{i1, i64}} {kernel.symbol}({', '.join(arguments)})",
            "%signal = extractvalue {i1, i64} %pair, 1",
            "%returned = icmp eq i64 %signal, 0",
            "br i1 %returned, label %box, label %python",
            "box:",
            "%value = extractvalue {i1, i64} %pair, 0",
            *box,
            f"ret ptr {'%boxed' if kernel.result == BOOL else '@_Py_NoneStruct'}",
            "python:",
            f"%result = call ptr @in_python(ptr @{symbol}.name, "
            "ptr %self, ptr %arguments, i64 %count, ptr %keywords)",
            "ret ptr %result",
            "}",
        ]
        return "\n".join(lines)

    def binder(self, address: int, code: object) -> Callable[[type], Any]:
        """A function that makes the wrapper at `address` a method of a class."""

        def bind(cls: type) -> Any:
            doc = getattr(cls, self.method).__doc__
            flags = _METH_FASTCALL_WITH_KEYWORDS
            definition = method_definition(self.method, address, flags, code, doc)
            return c_function("PyDescr_NewMethod", ctypes.py_object, ctypes.c_void_p)(
                cls, definition
            )

        return bind


SUPPORT: Final = """
@_Py_NoneStruct = external global i8

define internal ptr @in_python(ptr %name, ptr %self, ptr %arguments, i64 %count, ptr %keywords)
    noinline cold nounwind {
  call void @PyErr_Clear()
  %method = call ptr @PyObject_GetAttrString(ptr %self, ptr %name)
  %missing = icmp eq ptr %method, null
  br i1 %missing, label %fail, label %found
found:
  %result = call ptr @PyObject_Vectorcall(ptr %method, ptr %arguments, i64 %count, ptr %keywords)
  call void @Py_DecRef(ptr %method)
  ret ptr %result
fail:
  ret ptr null
}
"""


def _unpack(n: int, *, by_id: bool) -> list[str]:
    """A -1 may stand for an error, so it is left to Python."""
    convert = "ptrtoint ptr {} to i64" if by_id else "call i64 @PyLong_AsLongLong(ptr {})"
    return [
        f"next{n}:",
        f"%given{n} = icmp sgt i64 %count, {n}",
        f"br i1 %given{n}, label %read{n}, label %got{n}",
        f"read{n}:",
        f"%at{n} = getelementptr ptr, ptr %arguments, i64 {n}",
        f"%object{n} = load ptr, ptr %at{n}",
        f"%integer{n} = {convert.format(f'%object{n}')}",
        f"%suspect{n} = icmp eq i64 %integer{n}, -1",
        f"br i1 %suspect{n}, label %python, label %got{n}",
        f"got{n}:",
        f"%value{n} = phi i64 [0, %next{n}], [%integer{n}, %read{n}]",
        f"br label %next{n + 1}",
    ]


class _TypeSpecification(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("basic_size", ctypes.c_int),
        ("item_size", ctypes.c_int),
        ("flags", ctypes.c_uint),
        ("slots", ctypes.c_void_p),
    )


def holder_of(struct: type[Struct]) -> type:
    """A base class whose objects hold a zeroed `struct`, at `id(self) + HEADER_BYTES`."""
    no_slots = (ctypes.c_void_p * 2)()
    size = HEADER_BYTES + size_of(Record(struct))
    name = f"{__name__}.{struct.__name__}Holder".encode()
    specification = _TypeSpecification(name, size, 0, _TPFLAGS_BASETYPE, ctypes.addressof(no_slots))
    holder: type = c_function("PyType_FromSpec", ctypes.c_void_p)(ctypes.addressof(specification))
    return holder


def with_fast_paths(cls: type[T], binders: Mapping[FastPath, Callable[[type], Any]]) -> type[T]:
    """A subclass that differs only in speed. `cls` must hold the struct that the kernels take."""
    subclass = type(cls.__name__, (cls,), {"__slots__": (), "__module__": cls.__module__})
    for path, bind in binders.items():
        setattr(subclass, _FALLBACK_PREFIX + path.method, getattr(cls, path.method))
        setattr(subclass, path.method, bind(subclass))
    return subclass
