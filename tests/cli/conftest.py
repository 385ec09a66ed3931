import sys
import textwrap
from pathlib import Path

import pytest
from typer.testing import CliRunner

from agentgrammar.cli.commands import app

HEADER = """\
import asyncio, sys, threading
from typing import Annotated, Literal
from pydantic import BaseModel, Field
from agentgrammar import *
from agentgrammar.models import ScriptedModel
from tests.scripts import call
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The working folder. What is imported from it is forgotten afterwards."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    for variable in ("FORCE_COLOR", "TTY_COMPATIBLE", "NO_COLOR"):
        monkeypatch.delenv(variable, raising=False)
    before = set(sys.modules)
    yield tmp_path
    for name in set(sys.modules) - before:
        if Path(vars(sys.modules[name]).get("__file__") or "/").is_relative_to(tmp_path):
            del sys.modules[name]


@pytest.fixture
def app_py(folder):
    """Writes `app.py`."""

    def write(source):
        sys.modules.pop("app", None)
        (folder / "app.py").write_text(HEADER + textwrap.dedent(source), encoding="utf-8")

    return write


@pytest.fixture
def cli(folder):
    return lambda *arguments, **options: CliRunner().invoke(
        app, list(arguments), catch_exceptions=False, **options
    )
