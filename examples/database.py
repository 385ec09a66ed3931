"""A small local model answers questions over SQLite, and can name only what the database has.

python examples/database.py
python examples/database.py "How many customers are there?"
python examples/database.py --database shop.db "What is the total of the payments?"

The tables and columns are `Choices`, read from the database before each turn.
"""

import argparse
import asyncio
import sqlite3
import sys
from contextlib import closing
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel

from agentgrammar import Agent, AgentGrammarError, Choices, RunContext, UsageLimits
from agentgrammar.events import RunEnd, ToolCall, ToolResult
from agentgrammar.models import Model, TransformersModel

MODEL = "ibm-granite/granite-4.0-350m"
QUESTION = "What does our most expensive book cost?"
SAMPLE = """
    CREATE TABLE books (title TEXT, price REAL, pages INTEGER);
    INSERT INTO books VALUES ('Emma', 7.5, 474), ('Dune', 12.0, 412), ('Ulysses', 18.25, 730);
    CREATE TABLE customers (name TEXT, age INTEGER);
    INSERT INTO customers VALUES ('Ada', 36), ('Bo', 52), ('Cy', 19), ('Di', 41);
"""
AGGREGATES = {"minimum": "min", "maximum": "max", "average": "avg", "total": "total"}

Context = RunContext[sqlite3.Connection]


def tables(ctx: Context) -> list[str]:
    query = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT GLOB 'sqlite_*'"
    return [name for (name,) in ctx.deps.execute(query)]


def columns(ctx: Context) -> dict[str, tuple[str, str]]:
    """Each column as `table.column`, so that no call can pair a column with the wrong table."""
    return {
        f"{table}.{column}": (table, column)
        for table in tables(ctx)
        for (column,) in ctx.deps.execute("SELECT name FROM pragma_table_info(?)", [table])
    }


def count_rows(ctx: Context, table: Annotated[str, Choices(tables)]) -> int:
    """Count how many rows a table has."""
    return int(ctx.deps.execute(f"SELECT count(*) FROM {quoted(table)}").fetchone()[0])


def statistic(
    ctx: Context,
    column: Annotated[str, Choices(columns)],
    kind: Literal["minimum", "maximum", "average", "total"],
) -> str:
    """Find the minimum, maximum, average or total of a column."""
    table, name = columns(ctx)[column]
    query = f"SELECT {AGGREGATES[kind]}({quoted(name)}) FROM {quoted(table)}"
    return str(ctx.deps.execute(query).fetchone()[0])


def quoted(name: str) -> str:
    """SQL has no placeholder for a name, and even one that exists may hold a quote."""
    return '"' + name.replace('"', '""') + '"'


class Answer(BaseModel):
    number: float


async def ask(model: Model, database: sqlite3.Connection, question: str) -> None:
    agent = Agent(
        model,
        tools=[count_rows, statistic],
        output_type=Answer,
        deps_type=sqlite3.Connection,
    )
    # Printed as reprs, so that no text from the database can drive the terminal.
    print(f"question  {question!r}")
    async for event in agent.stream(question, deps=database, usage_limits=UsageLimits(turns=3)):
        match event:
            case ToolCall(args=args):
                print(f"call      {args!r}")
            case ToolResult(content=content):
                print(f"result    {content!r}")
            case RunEnd(result=result):
                print(f"output    {result.output!r}")


def connect(path: Path | None) -> sqlite3.Connection:
    """The file, read-only, or the sample. Sync tools run on threads, here one at a time."""
    uri = f"{path.resolve().as_uri()}?mode=ro" if path else ":memory:"
    database = sqlite3.connect(uri, uri=True, check_same_thread=False)
    if not path:
        database.executescript(SAMPLE)
    return database


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("question", nargs="?", default=QUESTION, help="its answer is a number")
    parser.add_argument("--database", type=Path, help="a SQLite file; by default, a small bookshop")
    parser.add_argument("--model", default=MODEL, help="a Hugging Face Hub id or a folder")
    options = parser.parse_args()
    try:
        with closing(connect(options.database)) as database:
            if not tables(RunContext(deps=database)):
                sys.exit("The database has no tables.")
            with TransformersModel(options.model) as model:
                asyncio.run(ask(model, database, options.question))
    except (AgentGrammarError, sqlite3.Error) as error:
        sys.exit(f"{type(error).__name__}: {str(error)!r}")


if __name__ == "__main__":
    main()
