"""Grammars: immutable descriptions of what a model may write. They know nothing of tokenizers.

A `str` stands for a literal wherever a grammar is expected.
"""

from agentgrammar.grammar.builders import choice, literal, one_of, repeat, sequence, text, token
from agentgrammar.grammar.gbnf import ebnf
from agentgrammar.grammar.nodes import Grammar
from agentgrammar.grammar.regular import regex
from agentgrammar.grammar.schema import json_schema
from agentgrammar.grammar.structural_tags import structural_tag
from agentgrammar.grammar.tags import dispatch, tag

__all__ = [
    "Grammar",
    "choice",
    "dispatch",
    "ebnf",
    "json_schema",
    "literal",
    "one_of",
    "regex",
    "repeat",
    "sequence",
    "structural_tag",
    "tag",
    "text",
    "token",
]
