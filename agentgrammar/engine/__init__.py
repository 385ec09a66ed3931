"""The engine: from a grammar and a vocabulary to the tokens that may come next."""

from agentgrammar.engine.engine import Engine, EngineStats
from agentgrammar.engine.matcher import CompiledGrammar, Matcher
from agentgrammar.engine.vocabulary import Vocabulary

__all__ = ["CompiledGrammar", "Engine", "EngineStats", "Matcher", "Vocabulary"]
