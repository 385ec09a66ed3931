"""`TransformersModel` beside its targets. The two sides of each ratio take turns in one run.

`subject` loads a model, and `built` makes one from a config. `race` times whole turns beside
`peers`, `speed` times the runtime's parts, and `growth` looks for what runs leave behind.
"""
