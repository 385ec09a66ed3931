"""The engine inside other programs' decoding loops. Import the module for your host.

`transformers`, `vllm`, `vllm_legacy` and `sglang` are the adapters, and each imports its host. They
share `output` (one request's progress), `batch` (many of those) and `requests` (their grammars).
"""
