"""Models behind an inference server. Nothing here imports torch.

The prompt is rendered and tokenised here, the server holds the model to an export of the turn's
grammar, and our own parser reads the text that comes back. So a server is trusted for speed alone.

`model` is the flow of a turn, and `vllm`, `sglang` and `llama_cpp` are the servers' protocols.
"""
