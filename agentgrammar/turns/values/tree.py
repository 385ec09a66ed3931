"""Parses valid JSON into a tree that knows where each value lies in the text."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Final

from agentgrammar.grammar.schema.cases import (
    ArrayCase,
    NumberCase,
    ObjectCase,
    StringCase,
    WordCase,
)

_TOKEN: Final = re.compile(r'"(?:[^"\\]++|\\.)*+"|[][{}]|[^][{},:\s"]++')
_KINDS: Final = {
    "{": ObjectCase,
    "[": ArrayCase,
    '"': StringCase,
    **dict.fromkeys("tfn", WordCase),
}


@dataclass(slots=True, eq=False)
class Node:
    source: str
    key: str
    """Its key or its index in its parent."""
    path: str
    start: int
    end: int
    children: list["Node"] = field(default_factory=list)

    @property
    def kind(self) -> type:
        """The class of the schema cases that could describe it."""
        return _KINDS.get(self.source[self.start], NumberCase)

    @property
    def text(self) -> str:
        return self.source[self.start : self.end]

    def walk(self) -> Iterator["Node"]:
        """Parents come before their children."""
        pending = [self]
        while pending:
            yield (node := pending.pop())
            pending += reversed(node.children)


def parse(source: str) -> Node:
    top = Node("[", "", "", 0, 0)
    open_nodes = [top]
    key: str | None = None
    for token in _TOKEN.finditer(source):
        parent = open_nodes[-1]
        if token[0] in ("]", "}"):
            open_nodes.pop().end = token.end()
        elif parent.kind is ObjectCase and key is None:
            key = json.loads(token[0])
        else:
            name = str(len(parent.children)) if key is None else key
            path = (
                "" if parent is top else name if len(open_nodes) == 2 else f"{parent.path}.{name}"
            )
            parent.children.append(node := Node(source, name, path, *token.span()))
            open_nodes += [node] * (token[0] in ("[", "{"))
            key = None
    return top.children[0]
