"""Makes kernels callable from Python as builtins, at a tenth of the cost of a ctypes call.

Each gets a `METH_FASTCALL` wrapper in IR that uses only CPython's stable ABI. An `int` or a `bool`
is passed as itself, a struct as its address, and a `View` as any contiguous buffer. The GIL is held
throughout. The wrapper's `self` is the tuple of exception classes that signals index.
"""

import ctypes
from collections.abc import Callable
from typing import Any, Final

from agentgrammar.engine.jit.language import Integer
from agentgrammar.engine.jit.layout import (
    BOOL,
    Record,
    TranslationError,
    Window,
    register_type,
    size_of,
)
from agentgrammar.engine.jit.translator import Signature

_METH_FASTCALL: Final = 0x80
_PY_BUFFER_SIZE: Final = 80
_PY_BUFFER_LENGTH_OFFSET: Final = 16

PYTHON_API: Final = {
    "PyBool_FromLong": "ptr @PyBool_FromLong(i64)",
    "PyBuffer_Release": "void @PyBuffer_Release(ptr)",
    "PyErr_BadArgument": "i32 @PyErr_BadArgument()",
    "PyErr_Clear": "void @PyErr_Clear()",
    "PyErr_Occurred": "ptr @PyErr_Occurred()",
    "PyErr_SetObject": "void @PyErr_SetObject(ptr, ptr)",
    "PyLong_AsLongLong": "i64 @PyLong_AsLongLong(ptr)",
    "PyLong_FromLongLong": "ptr @PyLong_FromLongLong(i64)",
    "PyObject_GetAttrString": "ptr @PyObject_GetAttrString(ptr, ptr)",
    "PyObject_GetBuffer": "i32 @PyObject_GetBuffer(ptr, ptr, i32)",
    "PyObject_Vectorcall": "ptr @PyObject_Vectorcall(ptr, ptr, i64, ptr)",
    "PyTuple_GetItem": "ptr @PyTuple_GetItem(ptr, i64)",
    "Py_DecRef": "void @Py_DecRef(ptr)",
    "Py_IncRef": "void @Py_IncRef(ptr)",
}

SUPPORT: Final = "".join(f"declare {declaration}\n" for declaration in PYTHON_API.values()) + (
    """
define internal void @raise(ptr %errors, i64 %signal) noinline cold nounwind {
  %code = and i64 %signal, 255
  %index = sub i64 %code, 1
  %class = call ptr @PyTuple_GetItem(ptr %errors, i64 %index)
  %number = ashr i64 %signal, 8
  %argument = call ptr @PyLong_FromLongLong(i64 %number)
  call void @PyErr_SetObject(ptr %class, ptr %argument)
  call void @Py_DecRef(ptr %argument)
  ret void
}

define internal i64 @call_python(ptr %function) nounwind {
  %object = call ptr @PyObject_Vectorcall(ptr %function, ptr null, i64 0, ptr null)
  %raised = icmp eq ptr %object, null
  br i1 %raised, label %fail, label %returned
returned:
  %integer = call i64 @PyLong_AsLongLong(ptr %object)
  call void @Py_DecRef(ptr %object)
  %suspect = icmp eq i64 %integer, -1
  br i1 %suspect, label %fail, label %done
done:
  ret i64 %integer
fail:
  call void @PyErr_Clear()
  ret i64 -1
}
"""
)


def wrapper(symbol: str, kernel: Signature) -> str:
    """The IR of the builtin `symbol`, which calls `kernel`. No result comes back as False."""
    setup, unpack, cleanup, arguments = [], [], [], []
    for n, parameter in enumerate(kernel.parameters.values()):
        unpack += [
            f"%at{n} = getelementptr ptr, ptr %arguments, i64 {n}",
            f"%object{n} = load ptr, ptr %at{n}",
        ]
        if isinstance(parameter, Window):
            # Releasing a zeroed buffer does nothing, so one exit serves every failure.
            setup += [
                f"%buffer{n} = alloca [{_PY_BUFFER_SIZE} x i8], align 8",
                f"store [2 x ptr] zeroinitializer, ptr %buffer{n}",
            ]
            cleanup.append(f"call void @PyBuffer_Release(ptr %buffer{n})")
            unpack += _unpack_buffer(n, size_of(parameter.element))
        elif isinstance(parameter, Integer | Record) or parameter == BOOL:
            unpack += _unpack_integer(n)
            if isinstance(parameter, Record):
                unpack.append(f"%value{n} = inttoptr i64 %integer{n} to ptr")
            elif parameter == BOOL:
                unpack.append(f"%value{n} = icmp ne i64 %integer{n}, 0")
        else:
            raise TranslationError(f"{kernel.symbol} can't take {parameter} from Python")
        name = "integer" if isinstance(parameter, Integer) else "value"
        arguments.append(f"{register_type(parameter)} %{name}{n}")

    pair = f"{{{register_type(kernel.result)}, i64}}"
    if isinstance(kernel.result, Integer):
        box = ["%boxed = call ptr @PyLong_FromLongLong(i64 %value)"]
    else:
        box = ["%flag = zext i1 %value to i64", "%boxed = call ptr @PyBool_FromLong(i64 %flag)"]
    lines = [
        f"define ptr @{symbol}(ptr %errors, ptr %arguments, i64 %count) nounwind {{",
        *setup,
        f"%counted = icmp eq i64 %count, {len(arguments)}",
        "br i1 %counted, label %unpack, label %miscounted",
        "miscounted:",
        "call i32 @PyErr_BadArgument()",
        "br label %fail",
        "unpack:",
        *unpack,
        f"%pair = call {pair} {kernel.symbol}({', '.join(arguments)})",
        f"%signal = extractvalue {pair} %pair, 1",
        "%returned = icmp eq i64 %signal, 0",
        "br i1 %returned, label %box, label %signalled",
        "signalled:",
        "call void @raise(ptr %errors, i64 %signal)",
        "br label %fail",
        "fail:",
        *cleanup,
        "ret ptr null",
        "box:",
        *cleanup,
        f"%value = extractvalue {pair} %pair, 0",
        *box,
        "ret ptr %boxed",
        "}",
    ]
    return "\n".join(lines)


def _unpack_integer(n: int) -> list[str]:
    return [
        f"%integer{n} = call i64 @PyLong_AsLongLong(ptr %object{n})",
        f"%suspect{n} = icmp eq i64 %integer{n}, -1",
        f"br i1 %suspect{n}, label %verify{n}, label %got{n}",
        f"verify{n}:",
        f"%error{n} = call ptr @PyErr_Occurred()",
        f"%fine{n} = icmp eq ptr %error{n}, null",
        f"br i1 %fine{n}, label %got{n}, label %fail",
        f"got{n}:",
    ]


def _unpack_buffer(n: int, element_size: int) -> list[str]:
    return [
        f"%status{n} = call i32 @PyObject_GetBuffer(ptr %object{n}, ptr %buffer{n}, i32 0)",
        f"%fine{n} = icmp eq i32 %status{n}, 0",
        f"br i1 %fine{n}, label %got{n}, label %fail",
        f"got{n}:",
        f"%data{n} = load ptr, ptr %buffer{n}",
        f"%bytes.at{n} = getelementptr i8, ptr %buffer{n}, i64 {_PY_BUFFER_LENGTH_OFFSET}",
        f"%bytes{n} = load i64, ptr %bytes.at{n}",
        f"%length{n} = udiv i64 %bytes{n}, {element_size}",
        f"%half{n} = insertvalue {{ptr, i64}} poison, ptr %data{n}, 0",
        f"%value{n} = insertvalue {{ptr, i64}} %half{n}, i64 %length{n}, 1",
    ]


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def python_api_addresses() -> dict[str, int]:
    return {
        name: ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value or 0
        for name in (*PYTHON_API, "_Py_NoneStruct")
    }


def c_function(name: str, *parameters: Any) -> Callable[..., Any]:
    """A function of CPython that returns a new object."""
    return ctypes.PYFUNCTYPE(ctypes.py_object, *parameters)((name, ctypes.pythonapi))


def method_definition(
    name: str, address: int, flags: int, code: object, doc: str | None = None
) -> int:
    """The address of a `PyMethodDef`. `code` is what keeps the function's `address` valid."""
    definition = _MethodDefinition(name.encode(), address, flags, doc.encode() if doc else None)
    # A builtin borrows its definition and its code, and they must outlast even the finalisers that
    # run while the interpreter shuts down. So they are never freed.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((definition, code)))
    return ctypes.addressof(definition)


def builtin(
    name: str, address: int, errors: tuple[type[Exception], ...], code: object
) -> Callable[..., Any]:
    """The wrapper at `address` as a Python function."""
    create = c_function("PyCFunction_NewEx", ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    definition = method_definition(name, address, _METH_FASTCALL, code)
    function: Callable[..., Any] = create(definition, errors, None)
    return function
