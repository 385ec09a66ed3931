"""The examples on SQLite, a classifier and MCP, with scripted models."""

import sqlite3
from contextlib import closing

import pytest

from agentgrammar import ModelError
from agentgrammar.models import ScriptedModel
from examples import classifier, database, mcp_client
from tests.scripts import call


async def test_the_database_example_names_only_what_the_file_has(tmp_path, capsys):
    path = tmp_path / "odd #1?.db"
    with closing(sqlite3.connect(path)) as writer:
        writer.executescript('CREATE TABLE "a ""b" (n); INSERT INTO "a ""b" VALUES (2), (5);')
    turns = [call("statistic", column='a "b.n', kind="total"), '{"number": 7}']
    with closing(database.connect(path)) as connection:
        await database.ask(ScriptedModel(turns), connection, "What is the total?")
        assert "result    '7.0'\noutput    Answer(number=7.0)\n" in capsys.readouterr().out
        with pytest.raises(ModelError, match="the grammar forbids"):
            await database.ask(ScriptedModel([call("count_rows", table="books")]), connection, "?")
        with pytest.raises(sqlite3.OperationalError, match="readonly"):
            connection.execute("CREATE TABLE other (n)")


async def test_the_classifier_shows_five_labels_and_allows_ten_thousand(capsys):
    labels = classifier.catalogue()
    model = ScriptedModel([f'"{labels[-1]}"', '"red silk trombone"'])
    await classifier.classify(model, labels, ["A listing"], classifier.EXAMPLES)
    assert capsys.readouterr().out.startswith(f"labels  10,000\n'A listing' -> {labels[-1]!r}")
    instructions = model.prompts[0].partition("[user]")[0]
    assert [label for label in labels if f'"{label}' in instructions] == labels[:5]
    with pytest.raises(ModelError, match="the grammar forbids"):
        await classifier.classify(model, labels, ["A listing"])


async def test_the_mcp_example_calls_its_server(capsys):
    turns = [call("fahrenheit_to_celsius", fahrenheit=212), '{"number": 100}']
    await mcp_client.ask(ScriptedModel(turns), "What is 212 Fahrenheit in Celsius?")
    assert "result    '100.0'\n" in capsys.readouterr().out
