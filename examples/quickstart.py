"""A small local model answers a question by calling Python tools, and gives a typed answer.

python examples/quickstart.py
python examples/quickstart.py "What is 48271 times 3907?"
python examples/quickstart.py --model Qwen/Qwen3-0.6B "How many r's are in strawberry?"

The grammar makes every call valid, not wise. The default model has 350 million parameters, and
often slips when it must work an argument out, as with "15% of 240".
"""

import argparse
import ast
import asyncio
import operator
import sys
from collections.abc import Callable
from datetime import date
from typing import Annotated

from pydantic import BaseModel, Field

from agentgrammar import Agent, AgentGrammarError, ModelRetry, UsageLimits, tool
from agentgrammar.events import (
    Event,
    OutputDelta,
    RunEnd,
    ThinkingDelta,
    ToolCallDelta,
    ToolCallStart,
    ToolResult,
)
from agentgrammar.models import Model, TransformersModel

MODEL = "ibm-granite/granite-4.0-350m"
QUESTION = "How many days are there between 17 December 1903 and 20 July 1969?"


@tool
def calculate(expression: Annotated[str, Field(pattern=r"^[0-9 .+*/()-]{1,80}$")]) -> float:
    """Do arithmetic: add, subtract, multiply or divide numbers.

    Args:
        expression: Such as (2 + 3) * 4
    """
    try:
        return evaluate(ast.parse(expression.strip(), mode="eval").body)
    except (SyntaxError, ZeroDivisionError) as error:
        raise ModelRetry(f"Can't calculate that: {error}") from error


@tool
def days_between(start: date, end: date) -> int:
    """Count the days from one date to another."""
    return abs(end - start).days


@tool
def count_letter(word: str, letter: Annotated[str, Field(min_length=1, max_length=1)]) -> int:
    """Count how many times a letter occurs in a word."""
    return word.lower().count(letter.lower())


class Answer(BaseModel):
    number: float
    explanation: str


async def ask(model: Model, question: str) -> None:
    agent = Agent(model, tools=[calculate, days_between, count_letter], output_type=Answer)
    write(f"question  {question}")
    async with agent.stream(question, usage_limits=UsageLimits(turns=4)) as events:
        previous = None
        async for event in events:
            show(event, continued=type(event) is type(previous))
            previous = event


def show(event: Event, *, continued: bool) -> None:
    match event:
        case ThinkingDelta(text=text):
            write(text if continued else f"\nthinking  {text}")
        case ToolCallStart(tool_name=name):
            write(f"\ncall      {name} ")
        case ToolCallDelta(args_delta=text):
            write(text)
        case ToolResult(content=content):
            write(f"\nresult    {content}")
        case OutputDelta(text=text):
            write(text if continued else f"\nanswer    {text}")
        case RunEnd(result=result):
            write(f"\noutput    {result.output!r}\n")


def write(text: str) -> None:
    """Prints at once, with control characters spelled out so that they can't drive the terminal."""
    visible = (c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)
    print("".join(visible), end="", flush=True)


OPERATORS: dict[type[ast.operator], Callable[[float, float], float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
}


def evaluate(node: ast.expr) -> float:
    match node:
        case ast.Constant(value=int(number) | float(number)):
            return number
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return -evaluate(operand)
        case ast.BinOp(left=left, op=op, right=right) if type(op) in OPERATORS:
            return OPERATORS[type(op)](evaluate(left), evaluate(right))
    raise SyntaxError("only numbers, parentheses and + - * / are allowed")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("question", nargs="?", default=QUESTION, help="its answer is a number")
    parser.add_argument("--model", default=MODEL, help="a Hugging Face Hub id or a folder")
    options = parser.parse_args()
    try:
        with TransformersModel(options.model) as model:
            asyncio.run(ask(model, options.question))
            timings, stats = model.timings(), model.engine.stats()
    except AgentGrammarError as error:
        write(f"\n{type(error).__name__}: {error}\n")
        sys.exit(1)
    print(
        f"engine {timings.engine_seconds * 1000:.0f} ms, model {timings.model_seconds:.1f} s; "
        f"fragments as native code: {stats.native_fragments}, masks from them: {stats.native_masks}"
    )


if __name__ == "__main__":
    main()
