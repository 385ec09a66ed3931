"""Sets a turn's action, its calls or its answer, apart from the protocol's other sections."""

import re

from agentgrammar.protocols.parts import Group, Many, Output, Part, Tagged, children, holds, walk


def comes_last(kind: type[Part], part: Part, *, tags: bool) -> bool:
    """Whether nothing can follow a part of that kind, but for closing `tags` if they are let by."""
    inner = [child for child in children(part) if holds(child, kind)]
    if inner and isinstance(part, Group) and inner != list(children(part))[-1:]:
        return False
    if inner and (isinstance(part, Many) or (isinstance(part, Tagged) and part.end and not tags)):
        return False
    return all(comes_last(kind, child, tags=tags) for child in inner)


def answer_in(content: str, root: Part) -> str:
    """A message's text without the sections that have tags. Messages keep no spans to go by."""
    tags = [part for part in walk(root) if isinstance(part, Tagged) and part.begin.strip()]
    for tag in (tag for tag in tags if tag.end and not holds(tag, Output)):
        content = re.sub(f"(?s){re.escape(tag.begin)}.*?{re.escape(tag.end)}", "", content)
    for tag in (tag for tag in tags if holds(tag, Output)):
        content = content.rpartition(tag.begin)[2].rstrip().removesuffix(tag.end.rstrip())
    return content.strip()
