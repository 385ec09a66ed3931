"""Switches that turn the engine's mechanisms off, for tests and benchmarks. None changes a mask."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Switches:
    bounds_checks: bool = False
    """Run kernels that check every index and every narrowing store."""
    shares_across_grammars: bool = True
    """Off: each `compile` starts with empty caches."""
    lowers_lazily: bool = True
    """Off: a matcher starts by lowering every fragment that it could reach."""
    uses_splits: bool = True
    """Off: every token goes through the parser."""
    rounds_counts: bool = True
    """Off: each count is a state and a mask of its own."""
    prunes: bool = True
    """Off: a context belongs to its position, as in the textbook's Earley parser."""
    remembers: bool = True
    """Off: a state's steps and its mask are worked out each time."""
    skips_prefixes: bool = True
    """Off: tokens are tried one by one, and not by descending their trie."""
    uses_tries: bool = True
    """Off: a choice is a list of alternatives."""
