"""The `agentgrammar` command. `commands` declares it, and `screen` is its one way to print."""

from agentgrammar.cli.commands import main

__all__ = ["main"]
