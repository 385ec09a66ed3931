import pytest

from agentgrammar.engine import Engine
from benchmarks.vocabularies import load_vocabulary


@pytest.fixture(scope="session")
def llama3():
    return load_vocabulary("llama3")


@pytest.fixture
def engine(llama3):
    engine = Engine(llama3)
    yield engine
    engine.close()
