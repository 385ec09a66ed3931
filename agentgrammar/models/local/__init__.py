"""The runtime behind `TransformersModel`.

`scheduler` queues turns and owns the model's thread. `batch` takes the running ones through one
step: `planning` says what each reads, `drafting` guesses what it will write, `network` gives the
logits, `weighing` and `sampling` pick the tokens, and each turn's `decoding` adds those that its
grammar forces. Keys and values lie in one `pool`, where `prefix_cache` keeps them for later turns.
"""
