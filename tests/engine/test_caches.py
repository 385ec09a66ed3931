"""Eviction, threads and the disk cache never change a mask."""

import gc
import os
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

from agentgrammar.engine import Engine, Vocabulary
from agentgrammar.engine.jit import compiler, disk_cache
from agentgrammar.grammar import json_schema, text
from tests.engine.driving import mask_of, matches


def request(number):
    """A grammar of its own for each number, and a text for it."""
    items = {"type": "string", "maxLength": 3 + number % 300}
    schema = {"properties": {f"key{number}": {"type": "array", "items": items, "maxItems": 999}}}
    return json_schema(schema), f'{{"key{number}": ["ab", "c d"], "other": 1.5}}'


def masks_along(engine, grammar, output):
    matcher, masks = engine.compile(grammar).matcher(), []
    for token in engine.vocabulary.encode(output.encode()):
        masks.append(hash(mask_of(matcher, engine.vocabulary).tobytes()))
        assert matcher.accept(token)
    return masks


def test_many_grammars_stay_within_the_bound_and_old_matchers_stay_exact(engine, llama3):
    small = Engine(llama3, cache_bytes=4 << 20)
    grammar, output = request(290)
    tokens = llama3.encode(output.encode())
    expected = masks_along(engine, grammar, output)
    survivor = small.compile(grammar).matcher()
    for number in range(600):
        assert matches(small, *request(number))
        assert small.stats().cache_bytes <= 4 << 20
        step, due = divmod(number, 30)
        if due == 0 and step < len(tokens):
            assert hash(mask_of(survivor, llama3).tobytes()) == expected[step]
            assert survivor.accept(tokens[step])
    assert small.stats().evictions > 3
    survivor.rollback(min(20, len(tokens)) - 2)
    assert hash(survivor.bitmask().tobytes()) == expected[2]


@pytest.mark.parametrize("cache_bytes", [1 << 28, 3 << 20], ids=["roomy", "evicting"])
def test_eight_threads_get_the_masks_of_one(engine, llama3, cache_bytes):
    requests = [request(number % 60) for number in range(160)]
    expected = [masks_along(engine, *each) for each in requests]
    shared = Engine(llama3, cache_bytes=cache_bytes)

    def serve(each):
        shared.prepare(shared.compile(each[0]))
        return masks_along(shared, *each)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as pool:
            assert list(pool.map(serve, requests)) == expected
    finally:
        sys.setswitchinterval(interval)
    shared.wait()
    assert (shared.stats().evictions > 0) == (cache_bytes < 1 << 28)


def test_a_matcher_outlives_its_engine_and_then_all_is_freed():
    engine = Engine(Vocabulary.of_bytes())
    runtime, matcher = weakref.ref(engine._runtime), engine.compile(text()).matcher()
    engine.prepare(engine.compile(text()))
    engine.close()
    del engine
    gc.collect()
    assert matcher.accept_text("still here")
    del matcher
    assert runtime() is None
    assert "agentgrammar-engine" not in [thread.name for thread in threading.enumerate()]


class TestDiskCache:
    @pytest.fixture(autouse=True)
    def folder(self, tmp_path, monkeypatch):
        Engine(Vocabulary.of_bytes())  # the core, from the usual folder
        monkeypatch.setenv("AGENTGRAMMAR_CACHE_DIR", str(tmp_path / "cache"))
        return tmp_path / "cache"

    @pytest.fixture
    def compiles(self, monkeypatch):
        """Runs a circuit in a new engine, and says how many times LLVM had to compile."""
        calls, compile_ir = [], compiler._compile
        monkeypatch.setattr(compiler, "_compile", lambda *a: calls.append(a) or compile_ir(*a))

        def run():
            calls.clear()
            engine = Engine(Vocabulary.of_bytes(), jit="eager")
            assert matches(engine, text(excludes=["no"]), "n o")
            assert not matches(engine, text(excludes=["no"]), "no")
            assert engine.stats().native_masks > 0
            return len(calls)

        return run

    def test_code_is_compiled_once(self, compiles):
        assert [compiles(), compiles()] == [1, 0]

    @pytest.mark.parametrize(
        "damage",
        [lambda data: b"", lambda data: data[:-1], lambda data: data[:99] + b"\xcc" + data[100:]],
        ids=["empty", "truncated", "flipped"],
    )
    def test_a_damaged_file_is_replaced(self, compiles, folder, damage):
        compiles()
        [file] = folder.iterdir()
        file.write_bytes(damage(file.read_bytes()))
        assert [compiles(), compiles()] == [1, 0]

    def test_a_folder_that_cannot_be_made_costs_a_recompile(self, compiles, folder):
        folder.write_text("a file is in the way")
        assert [compiles(), compiles()] == [1, 1]

    def test_a_read_only_folder_is_still_read(self, compiles, monkeypatch):
        def refuse(*arguments, **options):
            raise PermissionError  # root, as in CI, is stopped by no mode bits

        compiles()
        monkeypatch.setattr(os, "utime", refuse)
        monkeypatch.setattr(disk_cache.tempfile, "mkstemp", refuse)
        assert compiles() == 0
        disk_cache.write("another", b"code")
        assert disk_cache.read("another") is None

    def test_old_files_are_removed_but_not_a_strangers(self, folder, monkeypatch):
        monkeypatch.setattr(disk_cache, "MAX_FILES", 8)
        folder.mkdir()
        (folder / "notes.txt").touch()
        for number in range(30):
            disk_cache.write(f"key{number}", b"code")
        assert len(list(folder.iterdir())) <= 9
        assert (folder / "notes.txt").exists()


def test_a_process_exits_cleanly_in_the_middle_of_background_work():
    program = """
from agentgrammar.engine import Engine, Vocabulary
from agentgrammar.grammar import one_of, text
engine = Engine(Vocabulary.of_bytes())
compiled = engine.compile(one_of(*(text(excludes=[f"word {n}"]) for n in range(50))))
matcher = compiled.matcher()
engine.prepare(compiled)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, check=False)
    assert (done.returncode, done.stderr) == (0, b"")
