"""Runs grammars through the engine, a byte to a token, and judges values with `jsonschema`."""

import json
from decimal import Decimal
from functools import cache

import numpy as np
from jsonschema import Draft202012Validator, FormatChecker
from jsonschema.validators import validator_for

from agentgrammar.engine import Engine, Vocabulary
from agentgrammar.grammar import json_schema

STOP = 256
_CLOSERS = b'"}]'
_FAVOURITES = b'"{}[],:-.0123abcxtfn'


@cache
def engine():
    return Engine(Vocabulary.of_bytes(), jit="off")


def allows(grammar, text):
    matcher = engine().compile(grammar).matcher()
    return matcher.accept_text(text) and matcher.can_stop


def dumps(value):
    return json.dumps(value, ensure_ascii=False)


def is_valid(schema, value):
    validator = validator_for(schema, default=Draft202012Validator)
    return validator(schema, format_checker=FormatChecker(["date", "ipv4", "uuid"])).is_valid(value)


def check_agreement(schema, values, **options):
    """The grammar must judge each value as `jsonschema` does, and both verdicts must occur."""
    grammar = json_schema(schema, **options)
    expected = {dumps(value): is_valid(schema, value) for value in values}
    assert {text: allows(grammar, text) for text in expected} == expected
    assert set(expected.values()) == {True, False}


def exact(text):
    """The value of a JSON text, with no rounding."""
    return json.loads(text, parse_float=Decimal)


def walk(grammar, rng, longest=300):
    """A complete text drawn from the masks, or `None` if it runs long. No mask may be empty."""
    matcher = engine().compile(grammar).matcher()
    written = bytearray()
    while len(written) < longest:
        bits = np.unpackbits(matcher.bitmask().view(np.uint8), bitorder="little")
        allowed = np.flatnonzero(bits).tolist()
        assert allowed, f"a dead end after {bytes(written)!r}"
        hurry = rng.random() < 0.1 + len(written) / 150
        liked = (*_CLOSERS, STOP) if hurry else _FAVOURITES if rng.random() < 0.85 else ()
        token = rng.choice([token for token in liked if bits[token]] or allowed)
        assert matcher.accept(token)
        if token == STOP:
            return written.decode()
        written.append(token)
    return None
