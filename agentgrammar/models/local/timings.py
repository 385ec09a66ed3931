"""What a local model has done so far, over all its runs."""

from dataclasses import dataclass


@dataclass(slots=True)
class Timings:
    engine_seconds: float = 0.0
    """Compiling grammars, computing masks, advancing matchers and drafting."""
    model_seconds: float = 0.0
    """Forward passes, their caches, and sampling."""
    forward_passes: int = 0
    read_tokens: int = 0
    """Tokens that went through those passes, drafts included."""
    reused_tokens: int = 0
    """Tokens of prompts that came from the prefix cache instead."""
    forced_tokens: int = 0
    """Tokens that the grammar wrote, with no pass of their own."""
    drafted_tokens: int = 0
    """Tokens that were guessed, and put through a pass to be verified."""
    accepted_tokens: int = 0
    """Those of them that the turn then wrote."""
