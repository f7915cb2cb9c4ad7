"""Small Transformers models from the quantised folders of other libraries."""

import json

import layers
import numpy as np
import pytest
import torch
from raw_files import safetensors_bytes
from tiny_models import (
    EXPERTS,
    assert_same_logits,
    block_linears,
    dense_share,
    formats_of,
    make_model,
)

import subtile
from subtile.torch import from_pretrained, swap

FAMILIES = {
    "gptq": lambda shape: layers.gptq(shape=shape),
    "gptq-act-order": lambda shape: layers.gptq(act_order=True, shape=shape),
    "awq": lambda shape: layers.awq(shape=shape),
    "compressed-tensors": lambda shape: layers.packed(symmetric=False, shape=shape),
}


def arrays_of(model):
    return {name: tensor.numpy() for name, tensor in model.state_dict().items()}


def write_folder(folder, model, arrays, settings):
    arrays = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    (folder / "model.safetensors").write_bytes(safetensors_bytes(arrays, None))
    config = model.config.to_dict() | {"quantization_config": settings}
    (folder / "config.json").write_text(json.dumps(config))


def pack(arrays, weights, family):
    """Stores random layers for the weights `[N, K]` of these names, and gives them those values."""
    for name, weight in weights.items():
        layer = FAMILIES[family](tuple(weight.shape))
        weight.copy_(torch.from_numpy(layer.values))
        arrays.pop(f"{name}.weight", None)
        arrays |= layer.named_arrays(name)
    return layer.config


def pack_linears(model, family):
    arrays, weights = arrays_of(model), {n: m.weight for n, m in block_linears(model).items()}
    return arrays, pack(arrays, weights, family)


@pytest.mark.parametrize("family", FAMILIES)
def test_quantised_folders(tmp_path, monkeypatch, device, family):
    dense = make_model()
    write_folder(tmp_path, dense, *pack_linears(dense, family))
    monkeypatch.delattr(subtile, "dequantize")  # No layer may pass through its dense form.
    model = from_pretrained(tmp_path, device=device, dtype=torch.float32)
    assert list(formats_of(model)) == list(block_linears(dense))
    assert_same_logits(model, dense)

    blank = make_model()
    swap(blank, "q8_0")
    blank.load_state_dict(model.state_dict())
    assert_same_logits(blank, dense)
    model.save_pretrained(tmp_path / "saved")
    assert_same_logits(from_pretrained(tmp_path / "saved"), dense)


def write_mixtral(folder, family):
    """With a layer for each expert's gate, up and down, as other libraries store them."""
    dense = make_model("mixtral", num_hidden_layers=1, **EXPERTS)
    arrays, _ = pack_linears(dense, family)
    experts, stem = dense.model.layers[0].mlp.experts, "model.layers.0.block_sparse_moe"
    weights = {
        f"{stem}.experts.{index}.{name}": stack[index]
        for name, stack in zip(
            ["w1", "w3", "w2"], [*experts.gate_up_proj.chunk(2, 1), experts.down_proj], strict=True
        )
        for index in range(len(stack))
    }
    settings = pack(arrays, weights, family)
    arrays = {n.replace("model.layers.0.mlp", stem): a for n, a in arrays.items() if a.ndim < 3}
    write_folder(folder, dense, arrays, settings)
    return dense


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.filterwarnings("error:.*stay dense")
def test_separate_experts_stay_packed(tmp_path, family):
    dense = write_mixtral(tmp_path, family)
    model = from_pretrained(tmp_path)
    assert dense_share(model) < 0.01
    assert_same_logits(model, dense)


def test_gpt_oss(tmp_path):
    dense = make_model("gpt_oss", intermediate_size=64, **EXPERTS)  # Square, as the real ones are.
    arrays = arrays_of(dense)
    for name in [name for name, array in arrays.items() if array.ndim == 3]:
        stack = dense.get_parameter(name).mT
        codes = np.random.default_rng(0).integers(
            16, size=(*stack.shape[:2], 2, 32), dtype=np.uint8
        )
        levels = np.outer([1, -1], [0, 0.5, 1, 1.5, 2, 3, 4, 6]).flatten()
        stack.copy_(torch.from_numpy(levels[codes]).flatten(2) / 16)
        del arrays[name]
        arrays[f"{name}_blocks"] = codes[..., ::2] | codes[..., 1::2] << 4
        arrays[f"{name}_scales"] = np.full(codes.shape[:3], 127 - 4, np.uint8)
    write_folder(tmp_path, dense, arrays, {"quant_method": "mxfp4"})
    model = from_pretrained(tmp_path)
    assert list(formats_of(model).values()) == ["mxfp4-safetensors"] * 4
    assert_same_logits(model, dense)


def test_modelopts_fused_experts(tmp_path):
    dense = make_model("llama4_text", intermediate_size=64, intermediate_size_mlp=64, **EXPERTS)
    arrays = arrays_of(dense)
    for name in [name for name, array in arrays.items() if array.ndim == 3]:
        scale = np.abs(arrays[name]).max() / np.float32(448)
        arrays |= {name: (arrays[name] / scale).astype(layers.E4M3), f"{name}_weight_scale": scale}
        dense.get_parameter(name).copy_(torch.from_numpy(arrays[name].astype("f4") * scale))
    write_folder(tmp_path, dense, arrays, {"quant_method": "modelopt", "quant_algo": "FP8"})
    model = from_pretrained(tmp_path)
    assert list(formats_of(model).values()) == ["fp8-tensor"] * 4
    assert_same_logits(model, dense)


def test_gptq_of_conv1d(tmp_path):
    dense = make_model("gpt2")
    arrays = arrays_of(dense)
    weights = {name: m.weight.T for name, m in dense.named_modules() if hasattr(m, "nf")}
    write_folder(tmp_path, dense, arrays, pack(arrays, weights, "gptq"))
    model = from_pretrained(tmp_path)
    assert list(formats_of(model)) == list(weights)
    assert_same_logits(model, dense)


def test_awq_divides_scaled_activations(tmp_path):
    dense, scales = make_model("starcoder2"), torch.rand(160) + 0.5
    dense.model.layers[1].mlp.act.register_forward_hook(lambda _, x, y: y / scales)
    arrays, settings = pack_linears(dense, "awq")
    write_folder(
        tmp_path, dense, arrays | {"model.layers.1.mlp.act.scales": scales.numpy()}, settings
    )
    model, blank = from_pretrained(tmp_path), make_model("starcoder2").to("meta")
    swap(blank, checkpoint=tmp_path)
    model.save_pretrained(tmp_path / "saved")
    for each in (model, blank, type(model).from_pretrained(tmp_path / "saved")):
        assert_same_logits(each, dense)


def test_what_would_be_another_model_is_refused(tmp_path):
    dense = make_model()
    arrays, settings = pack_linears(dense, "gptq")
    bias = {"model.layers.0.mlp.up_proj.bias": np.ones(160, np.float32)}
    for changed, more, message in [
        (arrays, {"rotation": "hadamard"}, "rotation"),
        (arrays | bias, {}, "up_proj.bias"),
        (
            {n: a for n, a in arrays.items() if n != "model.norm.weight"},
            {},
            "no tensor.*model.norm",
        ),
        (arrays | {"lm_head.weight": np.ones((96, 64), np.int8)}, {}, "lm_head"),
    ]:
        write_folder(tmp_path, dense, changed, settings | more)
        with pytest.raises(subtile.Error, match=message):
            from_pretrained(tmp_path)
    write_folder(tmp_path, dense, arrays_of(dense) | bias, None)
    with pytest.raises(subtile.Error, match=r"up_proj\.bias"):
        from_pretrained(tmp_path, "q4_0")


def test_mlx_packs_its_embedding_too(tmp_path):
    dense = make_model(tie_word_embeddings=True)
    arrays = {name: array for name, array in arrays_of(dense).items() if array.ndim == 1}
    modules = {"model.embed_tokens": dense.model.embed_tokens} | block_linears(dense)
    for name, module in modules.items():
        layer = layers.mlx(group=32, shape=tuple(module.weight.shape))
        module.weight.copy_(torch.from_numpy(layer.values))
        arrays |= layer.named_arrays(name)
    settings = {"group_size": 32, "bits": 4}
    write_folder(tmp_path, dense, arrays, settings)  # MLX writes its settings under both keys.
    config = json.loads((path := tmp_path / "config.json").read_text())
    path.write_text(json.dumps(config | {"quantization": settings}))
    model = from_pretrained(tmp_path)
    assert formats_of(model) == dict.fromkeys([*modules, "lm_head"], "mlx4g32")
    assert_same_logits(model, dense)
