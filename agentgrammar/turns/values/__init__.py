"""Judges the values in a call, an answer or a section once the model has written them.

The grammar forces their shape, but lets the model break a constraint on a value, so that the mask
never turns one value into another in silence. `check` finds such values, `evidence` knows how
likely each token was, and `review` puts the two together.
"""
