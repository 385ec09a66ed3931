"""Placement and the GPU path. The tests that need a GPU skip where there is none."""

import asyncio
import re
import warnings

import pytest
import torch
from transformers import AutoModelForCausalLM

from agentgrammar import UserError
from agentgrammar.grammar import regex
from agentgrammar.models import TransformersModel
from agentgrammar.models.local import loading
from agentgrammar.models.local.context import Context, Feed
from agentgrammar.models.local.probes import network_for
from benchmarks.runtime.operations import Operations
from tests.models.networks import (
    RULES,
    byte_model,
    byte_network,
    byte_tokenizer,
    check_against_the_plain_path,
    write,
    write_plainly,
)

NEEDS_CUDA = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
NEEDS_MPS = pytest.mark.skipif(not torch.backends.mps.is_available(), reason="no MPS device")
GPUS = [pytest.param("cuda", marks=NEEDS_CUDA), pytest.param("mps", marks=NEEDS_MPS)]


@pytest.mark.parametrize("device", GPUS)
@pytest.mark.parametrize("architecture", ["llama", "qwen3", "gemma3_text", "gpt2"])
async def test_a_gpu_writes_what_its_plain_path_does(device, architecture):
    timings = await check_against_the_plain_path(byte_network(architecture).to(device))
    assert timings.reused_tokens


@pytest.mark.parametrize("device", ["cpu", *GPUS])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
async def test_half_precision_is_packed_and_keeps_to_the_grammar_and_the_seed(device, dtype):
    with byte_model(byte_network().to(device, dtype)) as model:
        await write(model, RULES)
        texts = [await write(model, RULES, temperature=5, top_p=0.9, seed=s) for s in (1, 1, 2)]
        assert model.timings().reused_tokens
    assert all(re.fullmatch("[a-z]{12}", text) for text in texts)
    assert texts[0] == texts[1] != texts[2]


@NEEDS_CUDA
async def test_cuda_is_waited_for_once_a_step():
    with (
        byte_model(byte_network().cuda(), drafts=False) as model,
        warnings.catch_warnings(record=True) as waits,
    ):
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            grammar = regex("[a-z]{4} and [a-z]{4}")
            await asyncio.gather(*(write(model, f"{RULES}{n}", grammar, top_k=5) for n in range(3)))
        finally:
            torch.cuda.set_sync_debug_mode("default")
        synchronising = [w for w in waits if "called a synchronizing" in str(w.message)]
        assert len(synchronising) == model.timings().forward_passes


@pytest.mark.parametrize("architecture", ["llama", "qwen3", "gemma3_text", "gpt2"])
@torch.inference_mode()
def test_a_packed_pass_reads_no_value_which_would_wait_for_a_gpu(architecture):
    network = network_for(byte_network(architecture))
    one, other = Context([5, 6, 7, 8]), Context([9, 10, 11])
    with Operations() as operations:
        network.forward([Feed(one, 3), Feed(other, 1)])
        network.forward([Feed(one, 1, [4, 4]), Feed(other, 2)])
    called = set(operations.counts)
    assert "embedding" in called
    assert not called & {"_local_scalar_dense", "item", "is_nonzero", "nonzero", "equal"}


async def test_a_model_that_is_partly_offloaded_is_still_packed(tmp_path):
    network = byte_network()
    network.save_pretrained(tmp_path)
    places = dict.fromkeys(["model.layers", "model.norm", "model.rotary_emb", "lm_head"], "cpu")
    with TransformersModel(
        tmp_path,
        tokenizer=byte_tokenizer(),
        device_map={"model.embed_tokens": "disk", **places},
        offload_folder=tmp_path / "offloaded",
    ) as model:
        assert [await write(model, "Go") for _ in range(2)] == [write_plainly(network, "Go")] * 2
        assert model.timings().reused_tokens


@pytest.mark.parametrize(
    ("gpu", "device_map", "dtype"),
    [
        (None, "auto", "float32"),
        ("mps", "auto", "auto"),
        ("cuda", "auto", "auto"),
        ("cuda", 0, "auto"),
        ("cuda", {"model": 0, "lm_head": "cpu"}, "auto"),
        ("cuda", "cpu", "float32"),
        ("cuda", None, "float32"),
        ("cuda", {"model": torch.device("cpu"), "lm_head": "disk"}, "float32"),
        ("cuda without bfloat16", "auto", "float16"),
    ],
)
def test_the_dtype_suits_where_the_weights_will_be(monkeypatch, gpu, device_map, dtype):
    monkeypatch.setattr(torch.accelerator, "is_available", lambda: gpu is not None)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: "cuda" in str(gpu))
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: gpu == "cuda")
    assert loading.default_dtype(device_map, "float16") == dtype


@pytest.mark.parametrize(
    ("saved", "is_native", "dtype"),
    [("bfloat16", True, "bfloat16"), ("bfloat16", False, "float32"), ("float32", True, "float32")],
)
def test_a_cpu_keeps_bfloat16_if_it_has_it(monkeypatch, tmp_path, saved, is_native, dtype):
    monkeypatch.setattr(loading, "has_bfloat16", lambda: is_native)
    byte_network().to(getattr(torch, saved)).save_pretrained(tmp_path)
    assert loading.load_model(str(tmp_path), {"device_map": "cpu"}).dtype == getattr(torch, dtype)


def test_weights_that_do_not_fit_are_a_clear_error(monkeypatch):
    monkeypatch.setattr(
        AutoModelForCausalLM, "from_pretrained", lambda *_, **__: torch.empty(2**58)
    )
    with pytest.raises(UserError, match="doesn't fit in memory"):
        TransformersModel("some/model", tokenizer=byte_tokenizer())
