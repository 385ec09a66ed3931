"""Reads calls through the real grammar and parser, with no agent around them."""

import json
from itertools import count

from agentgrammar import Tool
from agentgrammar.dialects import named_dialect
from agentgrammar.engine.spans import SpanReader, UnexpectedText
from agentgrammar.messages import RecordedCall
from agentgrammar.protocols.calls import CallReader, DialectSyntax
from tests.engine.driving import tokens_in
from tests.grammar.sampling import byte_engine

CLOSERS = ["</｜DSML｜parameter>\n", "\n</parameter>\n", '<|"|>', *"'\"}])"]


def tool_with(name="f", /, **properties):
    schema = {"properties": properties, "required": list(properties), "additionalProperties": False}
    return Tool.from_schema(name, "", schema, lambda **arguments: "")


def calls_grammar(dialect, *tools):
    return DialectSyntax(named_dialect(dialect), [tool.spec for tool in tools]).calls(1, 2)


def read(dialect, grammar, text, chunk_size=None):
    """What the reader makes of `text`: events and complete calls, or `None` if it is forbidden."""
    spans, data, pieces = SpanReader(grammar), text.encode(), []
    size = chunk_size or len(data)
    try:
        for start in range(0, len(data), size):
            pieces += spans.feed(data[start : start + size])
    except UnexpectedText:
        return None
    if not spans.can_stop:
        return None
    reader = CallReader(named_dialect(dialect), map(str, count()))
    return list(filter(None, map(reader.read, pieces + spans.finish())))


def arguments_in(dialect, grammar, text, chunk_size=None):
    items = read(dialect, grammar, text, chunk_size)
    return items and [json.loads(call.arguments) for call in items if type(call) is RecordedCall]


def walk(grammar, rng):
    """A complete text drawn from the masks, or `None` if it runs long. No mask may be empty."""
    matcher, text = byte_engine().compile(grammar).matcher(), b""
    while not matcher.can_stop and len(text) < 600:
        allowed = sorted(tokens_in(matcher.bitmask()))
        assert allowed, f"a dead end after {text!r}"
        if rng.random() < 0.6 and matcher.accept_text(closer := rng.choice(CLOSERS)):
            text += closer.encode()
            continue
        if text[-1:].isdigit():  # a random exponent is too much for the oracle
            allowed = [byte for byte in allowed if byte not in b"eE"] or allowed
        liked = [byte for byte in allowed if byte in b"\\xu[{:,-.012abNT"]
        text += bytes([rng.choice(liked if liked and rng.random() < 0.7 else allowed)])
        assert matcher.accept(text[-1])
    return text.decode() if matcher.can_stop else None


def same(left, right):
    """Equality in which 1, 1.0 and True differ."""
    return json.dumps(left, sort_keys=True) == json.dumps(right, sort_keys=True)
