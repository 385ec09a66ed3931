"""The engine inside someone else's process: crowded memory, forks, leaks and the interpreter."""

import gc
import os
import subprocess
import sys
import sysconfig

import pytest

from agentgrammar.engine import Engine, Vocabulary, native
from agentgrammar.engine.lowering.memo import MAX_LOWERING_MEMO_BYTES
from agentgrammar.errors import UserError
from agentgrammar.grammar import regex
from benchmarks import memory

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
can_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork()")

PRELUDE = """
import ctypes, os, signal, sys, tempfile, threading
from agentgrammar.engine import Engine, Vocabulary
from agentgrammar.engine.jit import compiler
from agentgrammar.grammar import json_schema, regex

def wide(number):
    return regex(f"[^{chr(0x1000 + number)}]*")

def check(engine, number):
    engine.prepare(engine.compile(wide(number)))
    engine.wait()
    assert engine.compile(wide(number)).matcher().bitmask()[3] == -1
    assert engine.stats().native_masks

def in_child(work):
    if not (pid := os.fork()):
        signal.alarm(300)  # so that a deadlock ends as a failure
        # A thread that is new in the child may get the id of one that held a lock in the parent.
        threading.Thread(target=threading.Event().wait, daemon=True).start()
        try:
            work()
        except BaseException:
            sys.excepthook(*sys.exc_info())
            os._exit(1)
        os._exit(0)
    assert os.waitpid(pid, 0)[1] == 0
"""


def run(program):
    done = subprocess.run([sys.executable, "-c", PRELUDE + program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@on_linux
@pytest.mark.parametrize("has_jitlink", [True, False], ids=["JITLink", "as on Windows"])
def test_code_links_with_one_free_page_far_from_all_others(has_jitlink):
    run(f"""
import mmap

if not {has_jitlink}:
    class AsOnWindows(compiler.Target):
        has_jitlink = False

    target = AsOnWindows(**vars(compiler._host()))
    compiler._host = lambda: target

libc = ctypes.CDLL(None)
libc.mmap.restype = ctypes.c_void_p
libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
link = compiler.llvm.JITLibraryBuilder.link

def reserve(size):
    return libc.mmap(None, size, 0, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0)

def link_when_crowded(*arguments):
    above, weights = reserve(64 << 20), reserve(16 << 30)
    while reserve(mmap.PAGESIZE) > weights:  # use up the older holes
        pass
    libc.munmap(above + (1 << 20), mmap.PAGESIZE)
    return link(*arguments)

compiler.llvm.JITLibraryBuilder.link = link_when_crowded
check(Engine(Vocabulary.of_bytes()), 0)
""")


@can_fork
def test_a_child_finishes_the_circuits_that_were_compiling_at_the_fork():
    run("""
engine = Engine(Vocabulary.of_bytes())
folder = tempfile.TemporaryDirectory()
os.environ["AGENTGRAMMAR_CACHE_DIR"] = folder.name
compile_ir, started, may_go_on = compiler._compile, threading.Event(), threading.Event()
os.register_at_fork(after_in_child=may_go_on.set)

def compile_later(*arguments):
    started.set()
    may_go_on.wait()
    return compile_ir(*arguments)

def finish():
    engine.wait()
    assert engine.stats().native_fragments == 3

compiler._compile = compile_later
for number in range(3):
    engine.prepare(engine.compile(wide(number)))
started.wait()
try:
    in_child(finish)
finally:
    may_go_on.set()
finish()
""")


@can_fork
@pytest.mark.parametrize(
    "lock",
    [
        "compiler.llvm.ffi.lib._lock",
        "native._lock",
        "engine._runtime.lock",
        "engine._runtime.background._lock",
        "memoised._lock",
        "lowering_memo._lock",
        "frontend._MEMO._lock",
        "getattr(Vocabulary._ids, 'lock', threading.Lock())",
    ],
)
def test_a_child_works_if_another_thread_held_a_lock_as_the_fork_began(lock):
    run(f"""
from agentgrammar.engine import native
from agentgrammar.engine.lowering.memo import lowering_memo
from agentgrammar.grammar.regular.memo import memoised
from agentgrammar.grammar.schema import frontend
engine = Engine(Vocabulary.of_bytes())
held, forking, forked = threading.Event(), threading.Event(), threading.Event()
os.register_at_fork(before=forking.set, after_in_parent=forked.set)

def hold():
    with {lock}:
        held.set()
        forking.wait()
        forked.wait(0.2)  # a fork that waits for this lock comes after that

def work():
    for each in (engine, Engine(Vocabulary.of_bytes())):
        check(each, 1)
        assert each.compile(json_schema({{"const": 7}})).matcher().accept_text("7")
        assert each.vocabulary.token_id("a") == 97

threading.Thread(target=hold).start()
held.wait()
in_child(work)
work()
""")


@on_linux
def test_circuits_leave_nothing_behind():
    growth = memory.measure("bytes", patterns=100, cache_bytes=2_000_000)
    assert growth.circuits >= 100
    assert growth.peaks[-1] < 2_000_000 + MAX_LOWERING_MEMO_BYTES
    assert growth.without_memos < 100 * 6000  # a shared linker alone would keep 10 kB for each


def test_lowered_automata_are_kept_within_a_bound_in_bytes():
    patterns = [regex(rf"[\p{{L}}{chr(0x2190 + number)}]+") for number in range(64)]
    engine = Engine(Vocabulary.of_bytes(), jit="off")
    before = sys.getallocatedblocks()
    for pattern in patterns:
        assert engine.compile(pattern).matcher().accept_text("é")
    del engine
    gc.collect()
    tuple_bytes = sys.getsizeof((0, 0, 0, 0))  # an edge, which most of the blocks are
    assert (sys.getallocatedblocks() - before) * tuple_bytes < MAX_LOWERING_MEMO_BYTES


def test_a_free_threaded_interpreter_is_refused_by_name(monkeypatch):
    monkeypatch.setitem(sysconfig.get_config_vars(), "Py_GIL_DISABLED", 1)
    monkeypatch.setattr(native, "_load", native._load.__wrapped__)
    with pytest.raises(UserError, match="free-threaded"):
        Engine(Vocabulary.of_bytes())
