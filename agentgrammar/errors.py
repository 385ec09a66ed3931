"""Every error that agentgrammar raises.

`UserError` and its children are the developer's mistakes. Each message names the culprit and,
where there is one, the remedy.
"""


class AgentGrammarError(Exception):
    """The base of all our errors."""


class UserError(AgentGrammarError):
    """The library was used in a way that can't work."""


class GrammarError(UserError):
    """A grammar is malformed, or doesn't fit the vocabulary."""


class UnsupportedSchemaError(GrammarError):
    """A schema has a keyword that the grammar can't enforce."""

    def __init__(self, reason: str, path: str) -> None:
        super().__init__(reason, path)
        self.reason = reason
        self.path = path
        """Where the keyword is, as a JSON Pointer fragment: `#/properties/tags/uniqueItems`."""

    def __str__(self) -> str:
        return f"{self.path}: {self.reason}"


class LimitError(GrammarError):
    """A grammar needs more than one of the documented limits allows."""
