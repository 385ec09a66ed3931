"""Each platform's object code can be linked at any address, however far from what it calls."""

import lief
import llvmlite.binding as llvm
import pytest

from agentgrammar.engine import Engine, Vocabulary, native
from agentgrammar.engine.jit import circuit, compiler, library
from agentgrammar.engine.jit.compiler import Target
from agentgrammar.grammar import regex

# JITLink keeps an object's sections together, so offsets within it may be short. Outside it, code
# may only call through a stub or load from the global offset table (GOT), both of which it adds.
WITH_JITLINK = {
    Target("x86_64-unknown-linux-gnu", "znver4"): (
        {"X86_64_PC32", "X86_64_PLT32"},
        {"X86_64_PLT32", "X86_64_GOTPCREL", "X86_64_GOTPCRELX", "X86_64_REX_GOTPCRELX"},
    ),
    Target("aarch64-unknown-linux-gnu", "neoverse-v2"): (
        {f"AARCH64_{name}" for name in ("CALL26", "JUMP26", "PREL32", "ADR_PREL_PG_HI21")}
        | {f"AARCH64_{name}_ABS_LO12_NC" for name in ("ADD", "LDST64", "LDST128")},
        {f"AARCH64_{name}" for name in ("CALL26", "JUMP26", "ADR_GOT_PAGE", "LD64_GOT_LO12_NC")},
    ),
    Target("arm64-apple-darwin24.0.0", "apple-m1"): (
        {"BRANCH26", "PAGE21", "PAGEOFF12"},
        {"BRANCH26", "GOT_LOAD_PAGE21", "GOT_LOAD_PAGEOFF12"},
    ),
}
WINDOWS = Target("x86_64-pc-windows-msvc", "skylake")


@pytest.fixture(scope="module")
def sources():
    """The IR of the core and of a circuit, each with whether it is optimised."""
    found = {}

    def record(kind, source, write_ir, *, optimise):
        found[kind] = write_ir(), optimise
        return compiler.object_code(kind, source, write_ir, optimise=optimise)

    engine = Engine(Vocabulary.of_bytes(), jit="eager")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(library, "object_code", record)
        patch.setattr(circuit, "object_code", record)
        native._load.__wrapped__(False)
        engine.compile(regex('[^"]*"[a-z]*')).matcher().bitmask()
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return found["core"], found["circuit"]


def relocations(sources, target):
    """Their types, for symbols inside the object and for those outside it."""
    inside, outside = set(), set()
    for ir, optimise in sources:
        binary = lief.parse(compiler._compile(ir, target, optimise))
        if "darwin" in target.triple:
            for each in binary.get_section("__text").relocations:
                is_outside = each.has_symbol and each.symbol.numberof_sections == 0
                (outside if is_outside else inside).add(lief.MachO.ARM64_RELOCATION(each.type).name)
        else:
            assert binary.format == lief.Binary.FORMATS.ELF
            for each in binary.object_relocations:
                (outside if each.symbol.shndx == 0 else inside).add(each.type.name)
    assert inside
    assert outside
    return inside, outside


@pytest.mark.parametrize("target", WITH_JITLINK, ids=lambda target: target.triple)
def test_with_jitlink_only_stubs_and_the_got_reach_outside(sources, target):
    assert target.has_jitlink
    inside, outside = relocations(sources, target)
    allowed_inside, allowed_outside = WITH_JITLINK[target]
    assert inside <= allowed_inside
    assert outside <= allowed_outside


def test_on_windows_every_reference_has_64_bits(sources):
    assert not WINDOWS.has_jitlink
    inside, outside = relocations(sources, WINDOWS)
    assert {name[-2:] for name in inside | outside} == {"64"}
