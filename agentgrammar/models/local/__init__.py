"""The runtime behind `TransformersModel`.

`scheduler` queues turns and owns the model's thread. `batch` takes the running ones through one
forward pass: `network` gives the logits, `sampling` picks the tokens, and each turn's `decoding`
adds those that its grammar forces. `prefix_cache` keeps what has been read for later turns.
"""
