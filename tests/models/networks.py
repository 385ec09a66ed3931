"""Tiny random models, and ways to drive a `TransformersModel` beneath the agent."""

import asyncio
from contextlib import aclosing, contextmanager
from functools import cache, partial

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from agentgrammar.grammar import regex
from agentgrammar.models import Prompt, Sampling, TokenChunk, TransformersModel
from agentgrammar.models.local.drafting import Drafter
from tests.scripts import only, tokenizer_with

LETTERS = regex("[a-z]{12}")
RULES = "Answer with care, and never guess what you can look up in the archive. "
PROMPTS = ["Hi", RULES + "Why?", RULES + "What is the time?", RULES[:30] + "and wit."]
PATTERNS = ["????????", "??, so then ???", "first ?? and ???!", "???-???-???"]


def tiny_network(architecture="llama", tokenizer=None, **options):
    tokenizer = tokenizer or tokenizer_with()
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    if architecture not in ("gpt2", "mamba"):
        sizes.update(intermediate_size=16, num_key_value_heads=1, head_dim=8)
    ids = {"bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 2}
    # The logits are wider than the vocabulary, as many real models' are.
    config = AutoConfig.for_model(
        architecture, vocab_size=len(tokenizer) + 50, **{**sizes, **ids, **options}
    )
    torch.manual_seed(0)
    return AutoModelForCausalLM.from_config(config).eval()


@cache
def byte_tokenizer():
    """One token a byte, so that a text has only one tokenisation."""
    spellings = ["<pad>", "<s>", "</s>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    backend = Tokenizer(models.BPE({text: id_ for id_, text in enumerate(spellings)}, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    return PreTrainedTokenizerFast(
        tokenizer_object=backend,
        pad_token="<pad>",
        bos_token="<s>",
        eos_token="</s>",
        chat_template="{% for m in messages %}<s>{{ m.role }}:{{ m.content }}</s>{% endfor %}"
        "<s>assistant:",
    )


def byte_network(architecture="llama", **options):
    """Its weights are large, so that what it writes depends on all that it has read."""
    defaults = {"num_hidden_layers": 2, "initializer_range": 0.5, "tie_word_embeddings": False}
    return tiny_network(architecture, byte_tokenizer(), **{**defaults, **options})


def byte_model(network=None, **options):
    return TransformersModel(network or byte_network(), tokenizer=byte_tokenizer(), **options)


def chunks_of(model, prompt, grammar=LETTERS, **settings):
    tokens = byte_tokenizer().encode(prompt)
    return model.generate(Prompt(prompt, tokens), grammar, Sampling(**settings))


def text_of(chunks):
    tokens = [chunk.token for chunk in only(TokenChunk, chunks)]
    return byte_tokenizer().decode(tokens, skip_special_tokens=True)


async def write(model, prompt, grammar=LETTERS, **settings):
    async with aclosing(chunks_of(model, prompt, grammar, **settings)) as chunks:
        return text_of([chunk async for chunk in chunks])


@torch.inference_mode()
def write_plainly(network, prompt, pattern="?" * 12):
    """Greedy, with no cache and a whole pass a token. Each `?` stands for a letter."""
    tokenizer, text = byte_tokenizer(), ""
    letters = tokenizer.encode("abcdefghijklmnopqrstuvwxyz")
    for wanted in pattern:
        if wanted == "?":
            ids = torch.tensor([tokenizer.encode(prompt + text)], device=network.device)
            best = network(ids, use_cache=False).logits[0, -1, letters].argmax()
            wanted = tokenizer.decode(letters[best])
        text += wanted
    return text


async def check_against_the_plain_path(network):
    """Returns the timings of two rounds of concurrent turns, the second continuing the first."""
    prompts = PROMPTS
    grammars = [regex(pattern.replace("?", "[a-z]")) for pattern in PATTERNS]
    with byte_model(network, max_batch_size=3) as model:
        for _ in range(2):
            texts = await asyncio.gather(*map(partial(write, model), prompts, grammars))
            assert texts == list(map(partial(write_plainly, network), prompts, PATTERNS))
            prompts = [f"{prompt}{text} More!" for prompt, text in zip(prompts, texts, strict=True)]
        return model.timings()


@contextmanager
def before_each_pass(network, watch):
    """Calls `watch` with the text that a forward pass is about to read."""

    def hook(_module, _args, kwargs):
        watch(byte_tokenizer().decode(kwargs["input_ids"][0]))

    with network.register_forward_pre_hook(hook, with_kwargs=True):
        yield


def drafting(monkeypatch, text, wrong_every):
    """Has every turn draft the next letters of `text`, with some of them spoiled."""
    spoiled = (c if n % wrong_every else "ab"[c == "a"] for n, c in enumerate(text, 1))
    tokens = byte_tokenizer().encode("".join(spoiled))
    monkeypatch.setattr(Drafter, "propose", lambda self, *_: tokens[len(self._written) :][:6])
