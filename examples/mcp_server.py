"""An MCP server for `mcp_client.py` to start. It knows nothing of agentgrammar."""

from mcp.server import MCPServer

server = MCPServer("units", log_level="WARNING")


@server.tool()
def miles_to_kilometres(miles: float) -> float:
    """Convert a distance in miles to kilometres."""
    return round(miles * 1.609344, 2)


@server.tool()
def fahrenheit_to_celsius(fahrenheit: float) -> float:
    """Convert a temperature in Fahrenheit to Celsius."""
    return round((fahrenheit - 32) / 1.8, 2)


if __name__ == "__main__":
    server.run()
