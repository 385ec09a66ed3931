"""LLVM: from IR to object code for this CPU, through the disk cache, and into this process."""

import ctypes
import itertools
import threading
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from hashlib import sha256
from typing import Any, Final

import llvmlite
import llvmlite.binding as llvm

from agentgrammar.engine.jit import disk_cache

_lock: Final = threading.Lock()
_library_numbers: Final = itertools.count()


class Code:
    """Machine code in this process. Its addresses are valid for as long as it is referenced."""

    def __init__(self, image: bytes, exports: Iterable[str], imports: Mapping[str, int]) -> None:
        builder = llvm.JITLibraryBuilder().add_object_img(image).add_current_process()
        for name, address in imports.items():
            builder.import_symbol(name, address)
        for name in exports:
            builder.export_symbol(name)
        with _lock:
            self._library = builder.link(_linker(), f"library{next(_library_numbers)}")
        self.size = len(image)

    def address(self, symbol: str) -> int:
        return int(self._library[symbol])


def object_code(kind: str, source: bytes, write_ir: Callable[[], str]) -> bytes:
    """The code of `write_ir()`, which `source` must determine: it is called only on a miss."""
    machine = (llvmlite.__version__, llvm.llvm_version_info, *_host())
    key = f"{kind}-{sha256(repr(machine).encode() + source).hexdigest()[:32]}"
    code = disk_cache.read(key)
    if code is None:
        code = _compile(write_ir())
        disk_cache.write(key, code)
    return code


def _compile(ir: str) -> bytes:
    # A context of its own lets threads compile at once, and frees the types and constants after.
    with llvm.create_context() as context, llvm.parse_assembly(ir, context) as module:
        machine = _target_machine()
        module.triple = machine.triple
        module.data_layout = str(machine.target_data)
        module.verify()
        options = llvm.create_pipeline_tuning_options(speed_level=2)
        options.loop_unrolling = False  # doubles the compile time, and gains nothing measurable
        builder = llvm.create_pass_builder(machine, options)
        builder.getModulePassManager().run(module, builder)
        return bytes(machine.emit_object(module))


@cache
def _host() -> tuple[str, str, str]:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM can't list them on every system; the CPU's name implies some
        features = ""
    return llvm.get_process_triple(), llvm.get_host_cpu_name(), features


def _target_machine() -> Any:
    triple, cpu, features = _host()
    return llvm.Target.from_triple(triple).create_target_machine(
        cpu=cpu, features=features, opt=2, reloc="pic", codemodel="small", jit=True
    )


@cache
def _linker() -> Any:
    linker = llvm.create_lljit_compiler(_target_machine(), suppress_errors=True)
    # Never freed: at shutdown, finalisers run in no useful order.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(linker))
    return linker
