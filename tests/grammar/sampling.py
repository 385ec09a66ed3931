"""Seeded material for the front ends' property tests: texts, mutations and walks through masks."""

import itertools
import os
import random
from functools import cache

import numpy as np

from agentgrammar.engine import Engine, Vocabulary
from agentgrammar.grammar.nodes import NOTHING, Chars, Marker, Rule, Tag, descendants

SCALE = max(1, int(os.environ.get("AGENTGRAMMAR_TEST_SCALE", "1")))


def seeded(count):
    """One generator for each of `count` cases, and more of them in a longer run."""
    return map(random.Random, range(count * SCALE))


def all_texts(alphabet, longest):
    return [
        "".join(letters)
        for length in range(longest + 1)
        for letters in itertools.product(alphabet, repeat=length)
    ]


def mutated(rng, text, pieces):
    """`text` after a few cuts, copies and insertions from `pieces`."""
    for _ in range(rng.randint(1, 4)):
        start = rng.randint(0, len(text))
        stop = min(start + rng.choice([0, 0, 1, 1, 5]), len(text))
        text = text[:start] + rng.choice(["", text[start:stop] * 2, *pieces]) + text[stop:]
    return text


@cache
def byte_engine():
    return Engine(Vocabulary.of_bytes(), jit="off")


def walks(grammar, count, patience=600):
    """The texts of random walks through the engine's masks. At least one walk must finish.

    A walk often tries a whole marker, as random bytes would never get out of free text.
    """
    markers = {'"', "}", "]", " ", "."}
    for node in descendants(grammar):
        if isinstance(node, Tag | Marker):
            markers.update([node.text] if isinstance(node, Marker) else [node.begin, node.end])
    markers = sorted(marker.encode() for marker in markers if marker)
    texts = []
    for rng in seeded(count):
        matcher, text = byte_engine().compile(grammar).matcher(), b""
        for _ in range(patience):
            bits = np.unpackbits(matcher.bitmask().view(np.uint8), bitorder="little")
            allowed = np.flatnonzero(bits[:256]).tolist()
            assert allowed or matcher.can_stop, f"a dead end after {text!r}"
            if matcher.can_stop and (not allowed or rng.random() < 0.15):
                texts.append(text.decode())
                break
            if rng.random() < 0.5 and matcher.accept_text(marker := rng.choice(markers)):
                text += marker
                continue
            visible = [byte for byte in allowed if 32 < byte < 127]
            byte = rng.choice(visible if visible and rng.random() < 0.8 else allowed)
            assert matcher.accept(byte)
            text += bytes([byte])
    assert texts
    return texts


def check_invariants(root):
    """Fails unless the graph keeps the promises of `nodes.py` on which the engine relies."""
    seen, pending = {root}, [root]
    for node in pending:
        children = [node.body()] if isinstance(node, Rule) else node.children
        assert NOTHING not in children
        if isinstance(node, Rule):
            assert node.nullable == node.body().nullable
        if isinstance(node, Chars):
            _check_bounds(node)
        pending += set(children) - seen
        seen.update(children)


def _check_bounds(leaf, horizon=6):
    edges = leaf.automaton.edges
    finishing = [{0} if accepts else set() for accepts in leaf.automaton.accepting]
    if leaf.min:
        for _ in range(horizon * len(edges)):
            for state, row in enumerate(edges):
                for _, _, target, weight in row:
                    finishing[state] |= {w + weight for w in finishing[target] if w < horizon}
        assert all(w + 1 in weights for weights in finishing for w in weights if w < horizon - 1)
    assert leaf.max is None or leaf.min <= leaf.max
