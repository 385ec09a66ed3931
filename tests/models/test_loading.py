"""Families that transformers doesn't list as causal language models, loaded by name."""

import json
import shutil
import sys

import pytest
import torch
from transformers import CONFIG_MAPPING, AutoConfig, AutoModelForImageTextToText, AutoTokenizer

from agentgrammar import Agent, UserError
from agentgrammar.grammar import regex
from agentgrammar.models import TransformersModel, VLLMModel
from benchmarks.vocabularies import package_file
from tests.models.networks import (
    PATTERNS,
    PROMPTS,
    byte_tokenizer,
    tiny_network,
    write,
    write_plainly,
)

TEXT = {
    "vocab_size": 300,
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "initializer_range": 0.5,  # so that what it writes depends on all that it has read
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
DENSE = TEXT | {"head_dim": 16}
EXPERTS = {"moe_intermediate_size": 16, "num_experts_per_tok": 2}
LATENT = (
    TEXT
    | EXPERTS
    | {"n_routed_experts": 4, "n_group": 1, "topk_group": 1, "first_k_dense_replace": 1}
    | dict.fromkeys(["kv_lora_rank", "q_lora_rank", "v_head_dim"], 16)
    | dict.fromkeys(["qk_rope_head_dim", "qk_nope_head_dim"], 8)
)
VISION = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1}
VISION |= {"num_attention_heads": 2}
MUSE = {"vision_config": VISION, "out_hidden_size": 128, "projector_hidden_size": 32}
QWEN_VISION = {"hidden_size": 32, "intermediate_size": 32, "depth": 1, "num_heads": 2}
QWEN_VISION |= {"out_hidden_size": 32, "deepstack_visual_indexes": [0]}
QWEN_TEXT = DENSE | {"rope_parameters": {"rope_type": "default", "mrope_section": [4, 2, 2]}}
INKLING_TEXT = (
    DENSE | EXPERTS | {"n_routed_experts": 4, "local_layer_ids": [0], "unpadded_vocab_size": 270}
)
INKLING_TEXT |= {"swa_num_attention_heads": 2, "swa_num_key_value_heads": 2, "swa_head_dim": 16}

FAMILIES = {
    "mistral3": {"text_config": DENSE | {"model_type": "mistral"}, "vision_config": VISION},
    "mistral4": LATENT,
    "muse_glimmer": MUSE | {"text_config": DENSE},
    "inkling_mm_model": {
        "text_config": INKLING_TEXT,
        "vision_config": {"hidden_size": 32, "num_hidden_layers": 4, "patch_size": 2},
        "audio_config": {"n_mel_bins": 4, "mel_vocab_size": 4},
    },
    "kimi_k25": {"text_config": LATENT, "vision_config": VISION, "projection_hidden_size": 32},
    "qwen3_vl": {"text_config": QWEN_TEXT, "vision_config": QWEN_VISION},
    "qwen3_vl_moe": {
        "text_config": QWEN_TEXT | EXPERTS | {"num_experts": 4},
        "vision_config": QWEN_VISION,
    },
}


@pytest.mark.parametrize("family", FAMILIES)
async def test_a_folder_loads_and_writes_what_the_plain_model_would(family, tmp_path):
    if family not in CONFIG_MAPPING:
        pytest.skip("this version of transformers doesn't have it")
    torch.manual_seed(0)
    config = AutoConfig.for_model(family, **FAMILIES[family])
    network = AutoModelForImageTextToText.from_config(config).eval()
    network.save_pretrained(tmp_path)
    byte_tokenizer().save_pretrained(tmp_path)
    with TransformersModel(tmp_path, device_map="cpu") as model:
        for prompt, pattern in zip(PROMPTS, PATTERNS, strict=True):
            text = await write(model, prompt, regex(pattern.replace("?", "[a-z]")))
            assert text == write_plainly(network, prompt, pattern)
        assert (await Agent(model, output_type=bool).run("Go.")).output in (True, False)


@pytest.mark.skipif("inkling_mm_model" not in CONFIG_MAPPING, reason="needs Inkling")
def test_a_package_that_the_model_needs_is_named(tmp_path, monkeypatch):
    config = {"model_type": "inkling_mm_model", **FAMILIES["inkling_mm_model"]}
    AutoModelForImageTextToText.from_config(AutoConfig.for_model(**config)).save_pretrained(
        tmp_path
    )
    config["vision_config"] = {"num_hidden_layers": 1}  # so few layers are planned with SciPy
    (tmp_path / "config.json").write_text(json.dumps(config))
    monkeypatch.setitem(sys.modules, "scipy.optimize", None)
    with pytest.raises(UserError, match=r"needs a package.*scipy"):
        TransformersModel(tmp_path, tokenizer=byte_tokenizer())


def test_mistrals_tokenizer_loads_beside_mistral_common(tmp_path):
    tiny_network("mistral", byte_tokenizer()).save_pretrained(tmp_path)
    byte_tokenizer().save_pretrained(tmp_path)
    tekken = package_file("mistral-common", "mistral_common/data/tekken_240911.json")
    shutil.copy(tekken, tmp_path / "tekken.json")
    assert type(AutoTokenizer.from_pretrained(tmp_path)).__name__ == "MistralCommonBackend"
    with TransformersModel(tmp_path) as model:
        assert Agent(model, output_type=bool).run_sync("Go.").output in (True, False)
    with VLLMModel("http://127.0.0.1:8000", tokenizer=tmp_path) as remote:  # it sends nothing yet
        assert remote.template.count("Go.") == 3
