"""Writes a Llama, such as SmolLM2, or a dense Granite 4 as the file that llama.cpp loads."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from transformers import AutoConfig, AutoTokenizer


def write_gguf(model: str, path: Path, kind: str = "F16") -> None:
    """`kind` is how matrices are stored, such as `Q8_0`."""
    config, stored = AutoConfig.from_pretrained(model), gguf.GGMLQuantizationType[kind]
    is_granite = config.model_type.startswith("granite")
    writer = gguf.GGUFWriter(path, "granite" if is_granite else "llama")
    _add_shape(writer, config)
    if is_granite:
        writer.add_attention_scale(config.attention_multiplier)
        writer.add_embedding_scale(config.embedding_multiplier)
        writer.add_residual_scale(config.residual_multiplier)
        writer.add_logit_scale(config.logits_scaling)
    writer.add_tokenizer_pre("dbrx" if is_granite else "smollm")
    _add_vocabulary(writer, AutoTokenizer.from_pretrained(model), model)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weights in _tensors(model, config):
        target = names.get_name(name, try_suffixes=[".weight"])
        if weights.ndim > 1:
            writer.add_tensor(target, gguf.quants.quantize(weights, stored), raw_dtype=stored)
        else:
            writer.add_tensor(target, weights)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _tensors(model: str, config: Any) -> Iterator[tuple[str, Any]]:
    """Under the names that a Llama gives them."""
    heads = {"q_proj": config.num_attention_heads, "k_proj": config.num_key_value_heads}
    for name, tensor in load_file(hf_hub_download(model, "model.safetensors")).items():
        weights = tensor.float().numpy()
        if count := heads.get(name.split(".")[-2]):
            # transformers rotates the two halves of a head, and llama.cpp neighbouring rows.
            halves = weights.reshape(count, 2, -1, weights.shape[-1])
            weights = halves.swapaxes(1, 2).reshape(weights.shape)
        if "input_linear" in name:
            parts = weights.reshape(2, -1, weights.shape[-1])
            for own, part in zip(("mlp.gate_proj", "mlp.up_proj"), parts, strict=True):
                yield name.replace("shared_mlp.input_linear", own), part
        else:
            yield name.replace("shared_mlp.output_linear", "mlp.down_proj"), weights


def _add_shape(writer: Any, config: Any) -> None:
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])


def _add_vocabulary(writer: Any, tokenizer: Any, model: str) -> None:
    tokens = tokenizer.convert_ids_to_tokens(range(len(tokenizer)))
    special = {id_ for id_, token in tokenizer.added_tokens_decoder.items() if token.special}
    kinds = gguf.TokenType
    merges = json.loads(Path(hf_hub_download(model, "tokenizer.json")).read_bytes())["model"][
        "merges"
    ]
    writer.add_tokenizer_model("gpt2")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [kinds.CONTROL if n in special else kinds.NORMAL for n in range(len(tokens))]
    )
    writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in merges])
    writer.add_bos_token_id(tokenizer.bos_token_id)
    writer.add_eos_token_id(tokenizer.eos_token_id)
    writer.add_add_bos_token(False)
