"""Starts a real `llama-server` on loopback. It is `$LLAMA_SERVER`, or else the one on the path."""

import os
import secrets
import shutil
import socket
import subprocess
import time
from hashlib import sha256
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
from platformdirs import user_cache_path

from agentgrammar.models import LlamaCppModel
from benchmarks import gguf_file
from tests.scripts import SMALL_MODEL

PATIENCE = 180  # seconds for the server to load its model


@pytest.fixture(scope="session")
def program():
    found = shutil.which(os.environ.get("LLAMA_SERVER") or "llama-server")
    if found is None:
        pytest.fail(
            "the live tests need llama.cpp's llama-server: put it on PATH, or set LLAMA_SERVER",
            pytrace=False,
        )
    return found


@pytest.fixture(scope="session")
def weights():
    version = sha256(Path(gguf_file.__file__).read_bytes()).hexdigest()[:12]
    path = user_cache_path("agentgrammar-tests", ensure_exists=True) / f"smollm2-{version}.gguf"
    if not path.exists():
        partial = path.with_suffix(f".{os.getpid()}.partial")
        gguf_file.write_gguf(SMALL_MODEL, partial)
        partial.replace(path)
    return path


@pytest.fixture(scope="session")
def server(program, weights, tmp_path_factory):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url, key = f"http://127.0.0.1:{port}", secrets.token_hex(16)
    log = tmp_path_factory.mktemp("llama") / "server.log"
    options = {
        "--model": weights,
        "--alias": SMALL_MODEL,
        "--host": "127.0.0.1",
        "--port": port,
        "--api-key": key,
        "--ctx-size": 4096,
        "--parallel": 2,
        "--threads": 1,  # its threads spin while they wait, which is ruinous on a busy machine
    }
    command = [program, *(str(word) for option in options.items() for word in option)]
    with (
        log.open("wb") as output,
        subprocess.Popen(command, stdout=output, stderr=output) as process,
    ):
        try:
            _wait_until_ready(process, url, log)
            yield SimpleNamespace(url=url, key=key, log=log)
        finally:
            process.kill()


@pytest.fixture(scope="session")
def model(server):
    with LlamaCppModel(server.url, tokenizer=SMALL_MODEL, api_key=server.key) as model:
        yield model


def _wait_until_ready(process, url, log):
    deadline = time.monotonic() + PATIENCE
    while process.poll() is None and time.monotonic() < deadline:
        try:
            if httpx.get(f"{url}/health").is_success:
                return
        except httpx.TransportError:
            pass
        time.sleep(0.2)
    pytest.fail(f"llama-server didn't start:\n{log.read_text(errors='replace')[-3000:]}")
