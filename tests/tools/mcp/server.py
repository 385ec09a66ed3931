"""A real MCP server for the tests: over stdio, or over HTTP on the socket whose number is given."""

import asyncio
import os
import socket
import sys

import uvicorn
from mcp import MCPError, types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

PAGE = int(os.environ.get("PAGE", 4))
TTL_MS = int(os.environ.get("TTL_MS", 0))
INTEGER = {"type": "integer"}
WITHOUT_PARAMETERS = "pid session secret mixed structured refuse invalid crash hang toggle quit"
PARAMETERS = {
    "add": {"properties": {"a": INTEGER, "b": INTEGER}, "required": ["a", "b"]},
    "total": {"properties": {"ids": {"type": "array", "items": INTEGER, "uniqueItems": True}}},
    "greet": {"properties": {"name": {"type": "string"}}},
    **{name: {"properties": {}} for name in WITHOUT_PARAMETERS.split()},
}
for _ in range(int(os.environ.get("DEPTH", 0))):
    properties = PARAMETERS["total"]["properties"]
    properties["deep"] = {"items": properties.get("deep", {})}


async def list_tools(context, params):
    start = int(params.cursor) if params and params.cursor else 0
    tools = [
        types.Tool(name=name, description=f"Does {name}.", input_schema={"type": "object", **rest})
        for name, rest in PARAMETERS.items()
    ]
    more = str(start + PAGE) if start + PAGE < len(tools) else None
    return types.ListToolsResult(tools=tools[start : start + PAGE], next_cursor=more, ttl_ms=TTL_MS)


async def call_tool(context, params):
    arguments = params.arguments or {}
    match params.name:
        case "add" | "total":
            return said(sum(arguments.get("ids", arguments.values())))
        case "greet":
            return said(f"Hello, {arguments['name']}")
        case "pid":
            return said(os.getpid())
        case "session":
            return said(context.request.headers["mcp-session-id"])
        case "secret":
            request = context.request
            return said(request.headers.get("x-secret") if request else os.environ.get("SECRET"))
        case "mixed":
            note = types.TextResourceContents(uri="note://1", text="A note.")
            return types.CallToolResult(
                content=[
                    types.TextContent(text="A chart:"),
                    types.ImageContent(data="AAAA", mime_type="image/png"),
                    types.EmbeddedResource(resource=note),
                    types.ResourceLink(name="data", uri="note://2"),
                ]
            )
        case "structured":
            return types.CallToolResult(content=[], structured_content={"n": 1})
        case "refuse":
            return said("Not today.", is_error=True)
        case "invalid":
            raise MCPError(types.INVALID_PARAMS, "Wrong arguments.")
        case "hang":
            await asyncio.Event().wait()
        case "toggle":
            if PARAMETERS.pop("extra", None) is None:
                PARAMETERS["extra"] = {}
            return said("Toggled.")
        case "extra":
            return said("New.")
        case "quit":
            if log := os.environ.get("QUIT_LOG"):
                os.write(os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT), b"called\n")
            os._exit(1)
    raise MCPError(types.INTERNAL_ERROR, "It broke.")


def said(value, **options):
    return types.CallToolResult(content=[types.TextContent(text=str(value))], **options)


async def serve_stdio(server):
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


if __name__ == "__main__":
    server = Server("tests", on_list_tools=list_tools, on_call_tool=call_tool)
    if len(sys.argv) > 1:
        config = uvicorn.Config(server.streamable_http_app(), log_level="error")
        uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[1]))])
    else:
        asyncio.run(serve_stdio(server))
