"""Weights go to faster kernels only if the result is checked, and never behind their owner."""

import logging
import platform

import pytest
import torch

from agentgrammar.models import TransformersModel
from agentgrammar.models.local import weights
from tests.models.networks import RULES, byte_network, byte_tokenizer, write, write_plainly

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="they are for x86")


def wide_network():
    return byte_network(
        hidden_size=256, intermediate_size=256, initializer_range=0.05, mlp_bias=True
    )


def converted(model):
    modules = model._scheduler._batcher._network._model.modules()
    return sum(isinstance(module, weights._FastLinear) for module in modules)


def loaded(folder, **options):
    return TransformersModel(
        folder, tokenizer=byte_tokenizer(), device_map="cpu", dtype="float32", **options
    )


@pytest.mark.parametrize("saved", [torch.float32, torch.bfloat16])
async def test_packed_weights_write_the_same_tokens(tmp_path, saved):
    network = wide_network().to(saved)
    network.save_pretrained(tmp_path)
    with loaded(tmp_path) as model:
        assert converted(model) == 7
        assert await write(model, RULES) == write_plainly(network.float(), RULES)


def test_a_model_that_the_user_loaded_keeps_its_weights():
    with TransformersModel(wide_network(), tokenizer=byte_tokenizer()) as model:
        assert converted(model) == 0


@pytest.mark.parametrize("int8", [False, True])
@pytest.mark.parametrize("kernel", [lambda *_: 1 / 0, lambda w, _: lambda x: x @ w.flip(0).T])
async def test_a_kernel_that_fails_or_is_wrong_is_not_used(
    tmp_path, monkeypatch, caplog, kernel, int8
):
    network = wide_network()
    network.save_pretrained(tmp_path)
    monkeypatch.setattr(weights, "_as_int8" if int8 else "_packed", kernel)
    with caplog.at_level(logging.WARNING), loaded(tmp_path, int8=int8) as model:
        assert converted(model) == 0
        assert await write(model, RULES) == write_plainly(network, RULES)
    assert ("keeps its plain weights" in caplog.text) == int8


def test_int8_is_close_despite_outliers_and_no_token_affects_another(tmp_path):
    generator = torch.Generator().manual_seed(0)
    weight, bias, inputs = (torch.randn(s, generator=generator) for s in ((96, 256), 96, (5, 256)))
    inputs[:, 7] = 100
    inputs[0] *= 1000
    product, expected = weights._as_int8(weight, bias), inputs @ weight.T + bias
    assert ((product(inputs) - expected).norm(dim=1) < 0.02 * expected.norm(dim=1)).all()
    assert torch.allclose(product(inputs)[1:], product(inputs[1:]), atol=1e-3)
    wide_network().save_pretrained(tmp_path)
    with loaded(tmp_path, int8=True) as model:
        assert converted(model) == 7
