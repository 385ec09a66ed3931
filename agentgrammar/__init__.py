"""Agents on open models whose tool calls can't be malformed."""
