"""The native core, in the kernel language of `jit/language.py`. None of it runs as Python.

From the bottom up: `fragments` (automata), `contexts` and `earley` (the parser), `states` (the
parser as a lazy DFA); `trie`, `lexicon`, `planes` and `token_sets` (the vocabulary); `splits` and
`masks`; then `core`, `matcher` and `reader`, which Python calls.
"""
