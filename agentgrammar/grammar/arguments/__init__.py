"""Parts for notations that aren't JSON, shared by the encodings of calls and by structural tags.

`literals` builds values with JSON's structure in another spelling, and `strings` their strings.
"""
