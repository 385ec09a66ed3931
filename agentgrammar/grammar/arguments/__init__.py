"""A JSON Schema as the grammar of a tool's arguments, in the notations that aren't JSON.

`literals` has values that describe themselves, as Python's and Gemma's do. `keyed` has arguments
whose strings are raw text, so that only the schema tells `2` from `"2"`.
"""
