"""Other ways to take a turn. Each gets our prompt's tokens for free, and has no grammar."""

from collections.abc import Callable
from itertools import islice, takewhile
from pathlib import Path

import torch

from agentgrammar.models import Prompt
from agentgrammar.models.local.openmp import dismiss_workers
from benchmarks.runtime.subject import Subject

Peer = Callable[[Prompt, int], list[int]]
"""Gives the tokens of a greedy turn, up to a limit."""


def generate(subject: Subject) -> Peer:
    return lambda prompt, limit: subject.generate(prompt, max_new_tokens=limit)


def llama_cpp(subject: Subject, folder: Path) -> Peer:
    """With Q8_0 weights, and the build that pip compiled for this CPU. It reuses prefixes too."""
    from llama_cpp import Llama

    from benchmarks.gguf_file import write_gguf

    write_gguf(subject.source, path := folder / "weights.gguf", "Q8_0")
    threads = dict.fromkeys(("n_threads", "n_threads_batch"), torch.get_num_threads())
    llama = Llama(str(path), n_ctx=4096, flash_attn=True, verbose=False, **threads)

    def write(prompt: Prompt, limit: int) -> list[int]:
        tokens = islice(llama.generate(list(prompt.tokens), temp=0), limit)
        written = list(takewhile(lambda token: token != llama.token_eos(), tokens))
        dismiss_workers()  # it shares torch's OpenMP
        return written

    return write
