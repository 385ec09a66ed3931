"""What lowering works out without a vocabulary, shared by all engines and span readers."""

from typing import Final

from agentgrammar.grammar.regular.memo import Memo

MAX_LOWERING_MEMO_BYTES: Final = 2**23
"""Roughly what is kept of recent automata as bytes, and of the automata of free text."""

lowering_memo: Final = Memo(MAX_LOWERING_MEMO_BYTES)
