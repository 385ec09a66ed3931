"""Dialects: how each family of models spells its thinking and its tool calls.

A dialect is data, in one small file a family. Protocols build grammars from it and models build
prompts from it, so it lies below both. To add a family, list it in `detection.DIALECTS`.
"""

from agentgrammar.dialects.detection import Render, fit_dialect, named_dialect
from agentgrammar.dialects.dialect import CallFormat, Channels, Dialect

__all__ = ["CallFormat", "Channels", "Dialect", "Render", "fit_dialect", "named_dialect"]
