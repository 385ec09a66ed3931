"""The engine: grammars to token masks."""
