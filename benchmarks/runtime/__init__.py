"""`TransformersModel` beside its targets, on real models.

`subject` loads one, `speed` and `tool_calls` time it, and `growth` looks for what runs leave
behind. The two sides of each ratio take turns on the same weights.
"""
