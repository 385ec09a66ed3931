"""A set of kernels as Python functions, and the memory of the structs that they work on."""

import ctypes
import inspect
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from agentgrammar.engine.jit import entry_points, fast_paths
from agentgrammar.engine.jit.compiler import Code, object_code
from agentgrammar.engine.jit.emitter import BUILT_IN_ERRORS
from agentgrammar.engine.jit.fast_paths import FastPath
from agentgrammar.engine.jit.language import Struct
from agentgrammar.engine.jit.layout import Record, size_of
from agentgrammar.engine.jit.translator import Kernel, Module

Library = dict[Kernel | FastPath, Callable[..., Any]]
"""From each kernel to the builtin that runs it, and from each fast path to its binder."""


def load_library(
    entries: Sequence[Kernel | FastPath],
    errors: Sequence[type[Exception]] = (),
    *,
    checked: bool = False,
) -> Library:
    """Compile `entries`, or load them from the disk cache. `errors` are those that they raise.

    With `checked`, a bad index raises `IndexError` and a value too wide for its field raises
    `OverflowError`, each with the kernel's line number.
    """
    classes = (*BUILT_IN_ERRORS, *errors)
    symbols = {f"entry{number}": entry for number, entry in enumerate(entries)}

    def write_ir() -> str:
        module = Module(classes, checked=checked)
        wrappers = [
            entry.wrapper(symbol, module.include(entry.kernel))
            if isinstance(entry, FastPath)
            else entry_points.wrapper(symbol, module.include(entry))
            for symbol, entry in symbols.items()
        ]
        return "\n".join([entry_points.SUPPORT, fast_paths.SUPPORT, *wrappers, str(module)])

    kernels = [each.kernel if isinstance(each, FastPath) else each for each in entries]
    names = [each.__qualname__ for each in kernels] + [each.__name__ for each in classes]
    paths = [(p.method, p.objects, p.optional) for p in entries if isinstance(p, FastPath)]
    source = repr((names, paths, fast_paths.HEADER_BYTES, checked)).encode() + _sources(kernels)
    image = object_code("core", source, write_ir, optimise=True)
    code = Code(image, symbols, entry_points.python_api_addresses())
    return {
        entry: entry.binder(code.address(symbol), code)
        if isinstance(entry, FastPath)
        else entry_points.builtin(entry.__name__, code.address(symbol), classes, code)
        for symbol, entry in symbols.items()
    }


def allocate(struct: type[Struct]) -> tuple[object, int]:
    """Zeroed memory for a struct: the object that owns it, and its address."""
    memory = (ctypes.c_int64 * -(-size_of(Record(struct)) // 8))()
    return memory, ctypes.addressof(memory)


def _sources(kernels: Sequence[Kernel]) -> bytes:
    """All that the code depends on. A kernel may use only what is in the kernels' own folders."""
    folders = {Path(__file__).parent, *(Path(inspect.getfile(each)).parent for each in kernels)}
    return b"".join(
        path.read_bytes() for each in sorted(folders) for path in sorted(each.glob("*.py"))
    )
