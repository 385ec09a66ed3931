"""MCP servers as tool sets, over stdio and streamable HTTP.

This needs the `mcp` extra. Nothing else in the package imports it.
"""

from importlib.util import find_spec

if find_spec("mcp") is None:
    raise ModuleNotFoundError(
        "MCP servers need the mcp extra: in a clone of agentgrammar, run pip install '.[mcp]'",
        name="mcp",
    )

from agentgrammar.tools.mcp.servers import MCPServerStdio, MCPServerStreamableHTTP

__all__ = ["MCPServerStdio", "MCPServerStreamableHTTP"]
