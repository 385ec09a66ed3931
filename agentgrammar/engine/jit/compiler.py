"""LLVM: from IR to object code for this CPU, through the disk cache, and into this process.

In a process with gigabytes mapped, two allocations may lie further apart than a 32-bit offset
reaches, and LLVM's older linker, RuntimeDyld, then aborts. JITLink puts all of an object's sections
in one allocation, and reaches what is outside it through a table of addresses. llvmlite has no
JITLink on Windows, so there the code uses 64-bit offsets throughout.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from hashlib import sha256
from typing import Any, Final

import llvmlite
import llvmlite.binding as llvm

from agentgrammar.engine.jit import disk_cache

LLVM_LOCK: Final = llvm.ffi.lib._lock
"""llvmlite holds this during every call into LLVM, ours or another library's."""


@dataclass(frozen=True)
class Target:
    """A platform and a CPU to compile for."""

    triple: str
    cpu: str = ""
    features: str = ""

    @property
    def has_jitlink(self) -> bool:
        return "windows" not in self.triple

    def machine(self) -> Any:
        # COFF has 32-bit references under any code model, and LLVM links ELF on Windows too.
        triple = f"{self.triple}-elf" if "windows" in self.triple else self.triple
        model = "small" if self.has_jitlink else "large"
        return llvm.Target.from_triple(triple).create_target_machine(
            cpu=self.cpu, features=self.features, opt=2, reloc="pic", codemodel=model, jit=True
        )


class Code:
    """Machine code in this process. Its addresses are valid for as long as it is referenced."""

    def __init__(self, image: bytes, exports: Iterable[str], imports: Mapping[str, int]) -> None:
        builder = llvm.JITLibraryBuilder().add_object_img(image).add_current_process()
        for name, address in imports.items():
            builder.import_symbol(name, address)
        for name in exports:
            builder.export_symbol(name)
        # A shared linker would keep 10 kB for every library that it ever had. This one is freed
        # with its library, which holds a reference to it.
        with _linker() as linker:
            self._library = builder.link(linker, "library")

    def address(self, symbol: str) -> int:
        return int(self._library[symbol])


def object_code(kind: str, source: bytes, write_ir: Callable[[], str], *, optimise: bool) -> bytes:
    """The code of `write_ir()`, which `source` must determine: it is called only on a miss.

    `optimise` runs LLVM's IR passes. llvmlite leaks their pass manager, 180 kB each time, so it is
    only for what a process compiles once.
    """
    target = _host()
    settings = (llvmlite.__version__, llvm.llvm_version_info, target, optimise)
    key = f"{kind}-{sha256(repr(settings).encode() + source).hexdigest()[:32]}"
    code = disk_cache.read(key)
    if code is None:
        code = _compile(write_ir(), target, optimise)
        disk_cache.write(key, code)
    return code


def _compile(ir: str, target: Target, optimise: bool) -> bytes:
    # A context of its own frees the types and constants afterwards.
    with llvm.create_context() as context, llvm.parse_assembly(ir, context) as module:
        machine = target.machine()
        module.triple = machine.triple
        module.data_layout = str(machine.target_data)
        module.verify()
        if optimise:
            options = llvm.create_pipeline_tuning_options(speed_level=2)
            options.loop_unrolling = False  # doubles the compile time, and gains nothing measurable
            builder = llvm.create_pass_builder(machine, options)
            builder.getModulePassManager().run(module, builder)
        return bytes(machine.emit_object(module))


def _linker() -> Any:
    target = _host()
    return llvm.create_lljit_compiler(
        target.machine(), use_jit_link=target.has_jitlink, suppress_errors=True
    )


@cache
def _host() -> Target:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM can't list them on every system; the CPU's name implies some
        features = ""
    return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)
