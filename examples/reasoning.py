"""A protocol makes a small model reason within a budget before it calls a tool or answers.

python examples/reasoning.py
python examples/reasoning.py --budget 12 "What do 17 boxes of 8 pens come to?"

The default model was never trained to think. The grammar opens its thinking, closes it when the
budget is spent, and then leaves it only a call or a number to write.
"""

import argparse
import asyncio
import sys
from typing import Annotated, Literal

from agentgrammar import Agent, AgentGrammarError, ModelSettings, UsageLimits, tool
from agentgrammar.events import RunEnd, SectionDelta, ThinkingDelta, ToolCall, ToolResult, TurnEnd
from agentgrammar.models import Model, TransformersModel
from agentgrammar.protocols import Answer, Tag, Think, protocol

MODEL = "ibm-granite/granite-4.0-350m"
QUESTION = "A crate holds 48 apples. How many apples are in 37 crates?"


@protocol
class Reasoned:
    thinking: Annotated[str, Think(max_tokens=256)]
    confidence: Annotated[Literal["low", "high"], Tag("<confidence>", "</confidence>")]
    action: ToolCall | Annotated[Answer, Tag("The answer is ", ".")]


@tool
def multiply(a: int, b: int) -> int:
    """Multiply two numbers."""
    return a * b


async def ask(model: Model, question: str, budget: int) -> None:
    agent = Agent(
        model,
        tools=[multiply],
        protocol=Reasoned,
        output_type=int,
        model_settings=ModelSettings(thinking_tokens=budget),
    )
    write(f"question   {question}")
    async with agent.stream(question, usage_limits=UsageLimits(turns=2)) as events:
        previous = None
        async for event in events:
            continued = type(event) is type(previous)
            match previous := event:
                case ThinkingDelta(text=text):
                    write(text if continued else f"\nthinking   {text}")
                case SectionDelta(name=name, text=text):
                    write(text if continued else f"\n{name} {text}")
                case ToolCall(tool_name=name, args=args):
                    write(f"\ncall       {name} {args}")
                case TurnEnd(cuts=cuts) if cuts:
                    write(f"\ncut        {', '.join(cuts)} ran out of tokens")
                case ToolResult(content=content):
                    write(f"\nresult     {content}")
                case RunEnd(result=result):
                    write(f"\noutput     {result.output}\n")


def write(text: str) -> None:
    """Prints at once, with control characters spelled out so that they can't drive the terminal."""
    visible = (c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)
    print("".join(visible), end="", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("question", nargs="?", default=QUESTION, help="its answer is a product")
    parser.add_argument("--budget", type=int, default=32, help="tokens of thinking in a turn")
    parser.add_argument("--model", default=MODEL, help="a Hugging Face Hub id or a folder")
    options = parser.parse_args()
    try:
        with TransformersModel(options.model) as model:
            asyncio.run(ask(model, options.question, options.budget))
    except AgentGrammarError as error:
        write(f"\n{type(error).__name__}: {error}\n")
        sys.exit(1)


if __name__ == "__main__":
    main()
