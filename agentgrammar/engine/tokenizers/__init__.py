"""Readers that turn other libraries' tokenizers into tables of bytes.

A tokenizer is usually a wrapper, or several, around a *core* that holds the tokens. Cores are known
by their methods, so none of their libraries has to be installed.
"""

from agentgrammar.engine.tokenizers.cores import read_tokenizer
from agentgrammar.engine.tokenizers.stop_tokens import find_stop_tokens

__all__ = ["find_stop_tokens", "read_tokenizer"]
