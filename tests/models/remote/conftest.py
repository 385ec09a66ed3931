from contextlib import ExitStack

import pytest

from agentgrammar.models.remote import connection, model
from tests.grammar.conftest import xgrammar, xgrammar_matches
from tests.models.remote.stand_in import PROTOCOLS, StandIn
from tests.scripts import tokenizer_with

__all__ = ["xgrammar", "xgrammar_matches"]


@pytest.fixture(autouse=True)
def patience(monkeypatch):
    """On a busy machine, the stand-in's last frames may come late."""
    monkeypatch.setattr(model, "LINGER", 60)


@pytest.fixture
def server():
    with StandIn() as server:
        yield server


@pytest.fixture(params=PROTOCOLS.values(), ids=list(PROTOCOLS))
def protocol(request):
    return request.param


@pytest.fixture
def connect(server, protocol):
    """Makes a model that talks to the stand-in, in Qwen3's dialect."""
    with ExitStack() as models:

        def connect(**options):
            options.setdefault("tokenizer", tokenizer_with("qwen3"))
            return models.enter_context(protocol.model(server.url, **options))

        yield connect


@pytest.fixture
def pauses(monkeypatch):
    """The waits between retries, which take no time."""
    waits = []

    async def note(seconds):
        waits.append(seconds)

    monkeypatch.setattr(connection, "sleep", note)
    return waits
