"""Guesses what a turn will write next, with no second model, so that one pass can verify it all.

`outline` knows how a dialect spells a call between its values, `progress` finds the place in it,
`values` looks for likely ones in the conversation, and `calls` puts those together. `copying` is
for any other text. From their weighted `guesses`, `drafter` takes tokens while they are likely.

The weights are rough odds, and nothing reads a clock. A bad guess costs only time.
"""

from agentgrammar.models.local.drafting.drafter import Drafter, least_chance

__all__ = ["Drafter", "least_chance"]
