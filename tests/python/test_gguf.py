"""Small Transformers models from GGUF files, which are laid out as llama.cpp's converter does."""

import gguf
import numpy as np
import pytest
import torch
from tiny_models import (
    BLOCKS,
    EXPERTS,
    HEADS,
    KEY_HEADS,
    QWEN_EXPERTS,
    assert_same_logits,
    block_linears,
    dense_share,
    formats_of,
    make_model,
)

import subtile
from subtile.torch import from_pretrained, swap

Q8_0 = gguf.GGMLQuantizationType.Q8_0
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LLAMA3 |= {"original_max_position_embeddings": 8192, "rope_theta": 1e4}


def converted(model, architecture):
    """The file's names, with views of the model's parameters in the file's order."""
    kinds = {name: kind for kind, name in gguf.MODEL_ARCH_NAMES.items()}
    names = gguf.get_tensor_name_map(kinds[architecture], model.config.num_hidden_layers)
    for name, tensor in model.named_parameters():
        if ".experts." in name:
            block, kind = name.split(".")[2], "bias" if name.endswith("_bias") else "weight"
            is_oss = architecture == "gpt-oss"
            tensor = tensor.mT if is_oss and kind == "weight" else tensor
            parts = {"down": tensor}
            if "gate_up" in name:
                halves = (tensor[:, ::2], tensor[:, 1::2]) if is_oss else tensor.chunk(2, 1)
                parts = dict(zip(["gate", "up"], halves, strict=True))
            yield from ((f"blk.{block}.ffn_{role}_exps.{kind}", t) for role, t in parts.items())
        else:
            name += ".weight" * name.endswith("sinks")
            name = name.replace("moe.router.", "moe.router.layer.")
            yield names.get_name(name, try_suffixes=(".weight", ".bias")), tensor


def add_settings(writer, config):
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(KEY_HEADS)
    writer.add_key_length(config.head_dim)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    rope = config.rope_parameters
    writer.add_rope_freq_base(rope["rope_theta"])
    if rope["rope_type"] == "yarn":
        writer.add_rope_scaling_type(gguf.RopeScalingType.YARN)
        writer.add_rope_scaling_factor(rope["factor"])
        writer.add_rope_scaling_orig_ctx_len(rope["original_max_position_embeddings"])
    if hasattr(config, "num_experts_per_tok"):
        writer.add_expert_count(4)
        writer.add_expert_used_count(config.num_experts_per_tok)
    if hasattr(config, "moe_intermediate_size"):
        writer.add_expert_feed_forward_length(config.moe_intermediate_size)


def write_gguf(model, path, architecture, gate_type=Q8_0):
    """Writes q8_0 but for the experts' gates, and leaves the model with the rounded values."""
    writer = gguf.GGUFWriter(path, architecture)
    add_settings(writer, model.config)
    if model.config.rope_parameters["rope_type"] == "llama3":
        plain = 1e4 ** -(np.arange(8, dtype=np.float32) / 8)
        writer.add_tensor("rope_freqs.weight", plain / model.model.rotary_emb.inv_freq.numpy())
    for name, tensor in converted(model, architecture):
        data = tensor.contiguous().numpy()
        is_packed = data.ndim > 1 and name.endswith("weight") and "gate_inp" not in name
        kind = gate_type if "gate_exps" in name else Q8_0
        if is_packed:
            data = gguf.quantize(data, kind)
            tensor.copy_(torch.from_numpy(gguf.dequantize(data, kind)))
        heads = {"attn_q": HEADS, "attn_k": KEY_HEADS}.get(name.split(".")[-2])
        if heads and architecture == "llama":
            data = data.reshape(heads, 2, -1, *data.shape[1:]).swapaxes(1, 2).reshape(data.shape)
        if architecture == "gemma2" and name.endswith("norm.weight"):
            data = data + 1
        writer.add_tensor(name, data, raw_dtype=kind if is_packed else None)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


@pytest.mark.parametrize(
    ("kind", "architecture", "settings"),
    [
        ("llama", "llama", {"tie_word_embeddings": True, "rope_parameters": LLAMA3}),
        ("llama", "llama", {"attention_bias": True}),
        ("mixtral", "llama", EXPERTS),
        ("qwen2", "qwen2", {}),
        ("qwen3", "qwen3", {}),
        ("qwen3_moe", "qwen3moe", QWEN_EXPERTS | {"norm_topk_prob": True}),
        ("gemma2", "gemma2", {"query_pre_attn_scalar": 16}),
        ("gpt_oss", "gpt-oss", EXPERTS),
    ],
)
@pytest.mark.filterwarnings("error:.*stay dense")
def test_opens_alone_and_stays_packed(tmp_path, device, kind, architecture, settings):
    dense = make_model(kind, **settings)
    path = write_gguf(dense, tmp_path / "model.gguf", architecture)
    model = from_pretrained(path, device=device, dtype=torch.float32)
    assert type(model) is type(dense)
    assert dense_share(model) < 0.01
    assert {"model.embed_tokens", "lm_head"} <= formats_of(model).keys()
    assert_same_logits(model, dense)
    if device == "cpu":
        assert model.get_memory_footprint() < 1.15 * path.stat().st_size


def test_with_a_configuration_or_a_model_of_the_users(tmp_path):
    dense = make_model()
    dense.config.save_pretrained(tmp_path)
    path = write_gguf(dense, tmp_path / "model.gguf", "llama")
    blank = make_model().to("meta")
    expected = dict.fromkeys(["model.embed_tokens", *block_linears(dense), "lm_head"], "q8_0")
    assert swap(blank, checkpoint=path) == expected
    assert_same_logits(blank, dense)
    assert_same_logits(from_pretrained(tmp_path, checkpoint=path), dense)
    assert_same_logits(from_pretrained(tmp_path, gguf_file="model.gguf"), dense)


def test_a_file_that_does_not_fit_changes_nothing(tmp_path):
    path = write_gguf(make_model(), tmp_path / "model.gguf", "llama")
    biased = write_gguf(make_model(attention_bias=True), tmp_path / "biased.gguf", "llama")
    gemma = write_gguf(make_model(tie_word_embeddings=True), tmp_path / "gemma.gguf", "gemma")
    for settings, file, message in [
        ({"intermediate_size": 192}, path, r"ffn_gate.* \[160, 64\].*gate_proj.* \[192, 64\]"),
        ({"attention_bias": True}, path, r"no tensor.*q_proj.bias"),
        ({"num_hidden_layers": BLOCKS - 1}, path, r"blk\.1\.|block_count"),
        ({"rope_theta": 1e6}, path, "freq_base"),
        ({}, biased, r"attn_\w+\.bias"),
        ({}, gemma, r"'gemma'.*llama, qwen2, qwen3"),
    ]:
        model = make_model(**settings)
        with pytest.raises(subtile.Error, match=message):
            swap(model, checkpoint=file)
        assert formats_of(model) == {}
