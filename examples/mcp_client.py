"""A small local model calls the tools of an MCP server, held to the schemas that the server sends.

python examples/mcp_client.py
python examples/mcp_client.py "What is 451 Fahrenheit in Celsius?"
python examples/mcp_client.py --url http://localhost:8000/mcp "How many issues are open?"

It needs the `mcp` extra. Without `--url` it starts `mcp_server.py`, and talks to it over stdio.
"""

import argparse
import asyncio
import sys
from pathlib import Path

from pydantic import BaseModel

from agentgrammar import Agent, AgentGrammarError, UsageLimits
from agentgrammar.events import RunEnd, ToolCall, ToolResult
from agentgrammar.models import Model, TransformersModel
from agentgrammar.tools.mcp import MCPServerStdio, MCPServerStreamableHTTP

MODEL = "ibm-granite/granite-4.0-350m"
QUESTION = "A marathon is 26.2 miles. How many kilometres is that?"
SERVER = Path(__file__).with_name("mcp_server.py")


class Answer(BaseModel):
    number: float


async def ask(model: Model, question: str, url: str | None = None) -> None:
    server = MCPServerStreamableHTTP(url) if url else MCPServerStdio(sys.executable, [SERVER])
    agent = Agent(model, tools=[server], output_type=Answer)
    # Printed as reprs, so that no text from the server can drive the terminal.
    print(f"question  {question!r}")
    async with agent.stream(question, usage_limits=UsageLimits(turns=3)) as events:
        async for event in events:
            match event:
                case ToolCall(tool_name=name, args=args):
                    print(f"call      {name} {args!r}")
                case ToolResult(content=content):
                    print(f"result    {content!r}")
                case RunEnd(result=result):
                    print(f"output    {result.output!r}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("question", nargs="?", default=QUESTION, help="its answer is a number")
    parser.add_argument("--url", help="a server that speaks streamable HTTP")
    parser.add_argument("--model", default=MODEL, help="a Hugging Face Hub id or a folder")
    options = parser.parse_args()
    try:
        with TransformersModel(options.model) as model:
            asyncio.run(ask(model, options.question, options.url))
    except AgentGrammarError as error:
        sys.exit(f"{type(error).__name__}: {str(error)!r}")


if __name__ == "__main__":
    main()
