"""Grammars that a stranger might send. Run as a program, it tries each under a cap on memory.

It prints, for each, the limit that stopped it or the number of tokens that it was followed for.
"""

import json
import random
import re
import sys
from pathlib import Path

from agentgrammar.engine import Engine
from agentgrammar.errors import LimitError
from agentgrammar.grammar import ebnf, json_schema, regex, structural_tag
from benchmarks.vocabularies import load_vocabulary
from tests.engine.driving import matches, tokens_in

STEPS = 50
HEADROOM = 512 * 2**20


def nested_schema():
    schema = True
    for _ in range(100_000):
        schema = {"items": schema}
    return json_schema(schema)


def multiplied_schema():
    options = ([{"required": [f"a{i}"]}, {"required": [f"b{i}"]}] for i in range(30))
    return json_schema({"allOf": [{"anyOf": pair} for pair in options]})


def string(pattern, **keywords):
    return json_schema({"type": "string", "pattern": pattern, **keywords})


def any_of(formats):
    return structural_tag({"type": "or", "elements": list(formats)})


def costly(number):
    return f"^(a|b)*a(a|b){{11}}{number}$"


def rules(count):
    links = (f'r{i} ::= "a" r{i + 1} "c" | "b"\n' for i in range(count))
    return f"root ::= r0\n{''.join(links)}r{count} ::= r0"


TAG_WORK = "MAX_STRUCTURAL_TAG_WORK"
CASES = {
    "a schema 100,000 deep": (nested_schema, "MAX_SCHEMA_DEPTH"),
    "a cycle with no content": (lambda: json_schema({"$ref": "#"}), "MAX_SCHEMA_DEPTH"),
    "allOf of 30 anyOfs": (multiplied_schema, "MAX_SCHEMA_CASES"),
    "a vast constant": (lambda: json_schema({"const": "x" * 15_000_000}), "MAX_SCHEMA_WORK"),
    "2**40 subsets": (lambda: regex("(a|b)*a(a|b){40}c"), STEPS),
    "2**40 subsets, searched": (lambda: string("(a|b)*a(a|b){40}"), STEPS),
    "2**40 subsets under a length": (
        lambda: string("^(a|b)*a(a|b){40}$", maxLength=100),
        "MAX_AUTOMATON_STATES",
    ),
    "a million copies": (lambda: regex("(x{1000}){1000}"), STEPS),
    "a million copies, searched": (lambda: string("(x{1000}){1000}"), STEPS),
    "a million copies, as rules": (lambda: ebnf('root ::= ("x"{1000}){1000}'), STEPS),
    "wild ambiguity": (lambda: ebnf("root ::= root root root | root root | ."), "MAX_STEP_WORK"),
    "a megabyte of rules": (lambda: ebnf(rules(29_000)), "MAX_EBNF_WORK"),
    "300 patterns in a tag": (
        lambda: any_of({"type": "regex", "pattern": costly(i)} for i in range(300)),
        TAG_WORK,
    ),
    "300 schemas in a tag": (
        lambda: any_of(
            {"type": "json_schema", "json_schema": {"pattern": costly(i)}} for i in range(300)
        ),
        TAG_WORK,
    ),
    "300 grammars in a tag": (
        lambda: any_of({"type": "grammar", "grammar": rules(500 + i)} for i in range(300)),
        TAG_WORK,
    ),
    "one long string many times": (
        lambda: any_of([{"type": "const_string", "value": "x" * 1_000_000}] * 10_000),
        TAG_WORK,
    ),
    "a million excludes": (
        lambda: structural_tag({"type": "any_text", "excludes": ["ab"] * 1_000_000}),
        TAG_WORK,
    ),
}


def outcome(build, engine):
    rng = random.Random(0)
    stops = set(engine.vocabulary.stop_tokens)
    try:
        matcher = engine.compile(build()).matcher()
        for step in range(STEPS):
            allowed = sorted(tokens_in(matcher.bitmask()) - stops)
            # A quote or a `c` would end some texts early.
            lasting = [t for t in allowed if not set(engine.vocabulary.tokens[t]) & set(b'"c')]
            if not matcher.accept(rng.choice(lasting or allowed)):
                return step
    except LimitError as error:
        return re.search(r"MAX_\w+", str(error))[0]
    return STEPS


def main():
    import resource  # which Windows lacks

    engine = Engine(load_vocabulary("mistral"), jit="off")
    in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (in_use + HEADROOM,) * 2)
    outcomes = {}
    for name, (build, _) in CASES.items():
        print(name, file=sys.stderr)  # so that a crash names its cause
        outcomes[name] = outcome(build, engine)
        afterwards = json_schema({"items": {"const": name}})
        assert matches(engine, afterwards, json.dumps([name]))
        assert not matches(engine, afterwards, "[1]")
    print(json.dumps(outcomes))


if __name__ == "__main__":
    main()
