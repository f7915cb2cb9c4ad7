"""Swapping the layers of small Transformers models, from every kind of checkpoint."""

import copy
import json

import gguf
import layers
import numpy as np
import pytest
import torch
import transformers
from judging import assert_close, values_of
from raw_files import safetensors_bytes

import subtile
from subtile.torch import Linear, from_pretrained, swap

TOKENS = torch.tensor([[5, 80, 3, 41, 17, 2, 64]])
HEADS, KEY_HEADS, BLOCKS = 4, 2, 2


def make_model(kind="llama", **settings):
    torch.manual_seed(0)
    sizes = {"vocab_size": 96, "hidden_size": 64, "intermediate_size": 160, "head_dim": 16}
    sizes |= {"num_attention_heads": HEADS, "num_key_value_heads": KEY_HEADS}
    config = transformers.AutoConfig.for_model(kind, num_hidden_layers=BLOCKS, **sizes | settings)
    model = transformers.AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)
    # Large enough for attention to be sharp, so that the order of q's and k's rows shows.
    for parameter in model.parameters():
        parameter.normal_(std=0.2 if parameter.dim() == 2 else 1)
    return model


def block_linears(model):
    modules = model.model.named_modules(prefix="model")
    return {name: module for name, module in modules if isinstance(module, torch.nn.Linear)}


def formats_of(model):
    return {name: m.weights.format for name, m in model.named_modules() if isinstance(m, Linear)}


def assert_same_logits(model, dense):
    assert_close(model(TOKENS.to(model.device)).logits, dense(TOKENS).logits)


def write_gguf(model, path, architecture):
    """Writes q8_0 as llama.cpp's converter would, and leaves the model with the rounded values."""
    kind = gguf.GGMLQuantizationType.Q8_0
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[architecture.upper()], BLOCKS)
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(KEY_HEADS)
    for name, parameter in model.named_parameters():
        data = parameter.numpy()
        if data.ndim == 2:
            data = gguf.quantize(data, kind)
            parameter.copy_(torch.from_numpy(gguf.dequantize(data, kind)))
        heads = {"q_proj": HEADS, "k_proj": KEY_HEADS}.get(name.split(".")[-2])
        if heads and architecture == "llama":
            data = data.reshape(heads, 2, -1, *data.shape[1:]).swapaxes(1, 2).reshape(data.shape)
        stored = names.get_name(name, try_suffixes=(".weight", ".bias"))
        writer.add_tensor(stored, data, raw_dtype=kind if data.ndim == 2 else None)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def test_quantises_in_place(device):
    dense = make_model(attention_bias=True)
    model = copy.deepcopy(dense).to(device)
    assert swap(model, "int4g32") == dict.fromkeys(block_linears(dense), "int4g32")
    for layer in block_linears(dense).values():
        layer.weight.copy_(values_of(subtile.quantize(layer.weight, "int4g32")))
    assert_same_logits(model, dense)
    assert_close(
        torch.compile(model, fullgraph=True, backend="eager")(TOKENS.to(device)).logits,
        dense(TOKENS).logits,
    )


def test_skips_by_pattern_and_warns_of_ragged_layers():
    model = make_model(intermediate_size=100)
    with pytest.warns(UserWarning, match=r"1 layers stay dense.*layers.0.mlp.down_proj.*32"):
        formats = swap(model, "q4_0", skip=["layers.1.*", "self_attn.*", "up_proj"])
    assert list(formats) == ["model.layers.0.mlp.gate_proj", "lm_head"]


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("llama", {"tie_word_embeddings": True}),
        ("llama", {"attention_bias": True}),
        ("qwen2", {}),
        ("qwen3", {}),
    ],
)
def test_gguf(tmp_path, device, kind, settings):
    dense = make_model(kind, **settings)
    dense.config.save_pretrained(tmp_path)
    path = write_gguf(dense, tmp_path / "model.gguf", kind)
    model = from_pretrained(tmp_path, checkpoint=path, device=device, dtype=torch.float32)
    assert formats_of(model) == dict.fromkeys([*block_linears(dense), "lm_head"], "q8_0")
    assert_same_logits(model, dense)


@pytest.mark.parametrize(
    "make_layer",
    [
        lambda shape: layers.gptq(shape=shape),
        lambda shape: layers.gptq(act_order=True, shape=shape),
        lambda shape: layers.awq(shape=shape),
        lambda shape: layers.packed(symmetric=False, shape=shape),
    ],
    ids=["gptq", "gptq-act-order", "awq", "compressed-tensors"],
)
def test_quantised_folders(tmp_path, monkeypatch, make_layer):
    dense = make_model()
    arrays = {name: tensor.numpy() for name, tensor in dense.state_dict().items()}
    for name, module in block_linears(dense).items():
        layer = make_layer(tuple(module.weight.shape))
        module.weight.copy_(torch.from_numpy(layer.values))
        del arrays[f"{name}.weight"]
        arrays |= {key: np.ascontiguousarray(a) for key, a in layer.named_arrays(name).items()}
    (tmp_path / "model.safetensors").write_bytes(safetensors_bytes(arrays, None))
    config = dense.config.to_dict() | {"quantization_config": layer.config}
    (tmp_path / "config.json").write_text(json.dumps(config))

    monkeypatch.delattr(subtile, "dequantize")  # No layer may pass through its dense form.
    model = from_pretrained(tmp_path)
    assert list(formats_of(model)) == list(block_linears(dense))
    assert_same_logits(model, dense)

    blank = make_model()
    swap(blank, "q8_0")
    blank.load_state_dict(model.state_dict())
    assert_same_logits(blank, dense)


def test_dense_folder_is_quantised_as_it_is_read(tmp_path):
    dense = make_model(tie_word_embeddings=True)
    dense.save_pretrained(tmp_path)
    model = from_pretrained(tmp_path, "q4_0")
    assert model.lm_head.weight is model.model.embed_tokens.weight
    assert formats_of(model) == swap(dense, "q4_0")
    assert_same_logits(model, dense)


def test_a_checkpoint_that_does_not_fit_changes_nothing(tmp_path):
    path = write_gguf(make_model(), tmp_path / "model.gguf", "llama")
    wider = make_model(intermediate_size=192)
    with pytest.raises(subtile.Error, match=r"ffn_gate.* \[160, 64\].*gate_proj.* \[192, 64\]"):
        swap(wider, checkpoint=path)
    assert formats_of(wider) == {}
    with pytest.raises(subtile.Error, match=r"no tensor.*q_proj.bias"):
        swap(make_model(attention_bias=True), checkpoint=path)
    with pytest.raises(subtile.Error, match=r"'gemma'.*llama, qwen2, qwen3"):
        gemma = write_gguf(make_model(tie_word_embeddings=True), tmp_path / "g.gguf", "gemma")
        swap(make_model(), checkpoint=gemma)
    with pytest.raises(subtile.Error, match="pass it as `checkpoint`"):
        from_pretrained(path)
    with pytest.raises(subtile.Error, match="meta"):
        swap(make_model().to("meta"), "q4_0")
