"""A GGUF layer's `.scale` is a part of its weight."""

import gguf
import numpy as np
import pytest
from gguf_models import write_gguf
from numpy.testing import assert_allclose, assert_array_equal
from raw_files import normal

UP, EXPERTS, HALF = "blk.0.ffn_up", "blk.0.ffn_down_exps", "blk.0.attn_q"
NVFP4 = gguf.GGMLQuantizationType.NVFP4


def nvfp4(*shape):
    random, blocks = np.random.default_rng(shape), (*shape[:-1], shape[-1] // 64)
    parts = random.integers(0x60, 0x7F, (*blocks, 4)), random.integers(0, 256, (*blocks, 32))
    return np.concatenate(parts, -1).astype(np.uint8).reshape(*shape[:-1], -1), NVFP4


TENSORS = {
    f"{UP}.weight": nvfp4(5, 128),
    f"{UP}.scale": np.float32([3e-4]),
    f"{UP}.input_scale": np.float32([7]),
    f"{EXPERTS}.scale": np.float32([1e-4, 2e-4, 5e-4]),
    f"{EXPERTS}.weight": nvfp4(3, 4, 64),
    f"{HALF}.weight": normal(4, 64).astype(np.float16),
    f"{HALF}.scale": np.float32([0.3]),
}
VALUES = {
    f"{UP}.weight": gguf.dequantize(*TENSORS[f"{UP}.weight"]) * TENSORS[f"{UP}.scale"],
    f"{EXPERTS}.weight": gguf.dequantize(*TENSORS[f"{EXPERTS}.weight"])
    * TENSORS[f"{EXPERTS}.scale"][:, None, None],
    f"{HALF}.weight": TENSORS[f"{HALF}.weight"] * TENSORS[f"{HALF}.scale"],
    f"{UP}.input_scale": TENSORS[f"{UP}.input_scale"],
}


@pytest.fixture
def model(tmp_path):
    return write_gguf(tmp_path / "model.gguf", "qwen3moe", {}, TENSORS)


def test_the_weight_has_its_scale(subtile, decode, inspect, model, tmp_path):
    assert inspect(model)[f"{UP}.weight"]["format"] == "nvfp4-scaled"
    subtile.text("convert", model, tmp_path / "out.safetensors")
    for values in (decode(model), decode(tmp_path / "out.safetensors")):
        assert values.keys() == VALUES.keys()
        for name, expected in VALUES.items():
            assert_array_equal(values[name], expected)


@pytest.mark.parametrize("name", [f"{UP}.weight", f"{HALF}.weight"])
def test_a_product_has_the_scale(subtile, model, tmp_path, name):
    x, y = tmp_path / "x.npy", tmp_path / "y.npy"
    np.save(x, normal(3, VALUES[name].shape[1]))
    subtile.text("matmul", model, "--tensor", name, "--input", x, "--output", y, "--device", "cpu")
    assert_allclose(np.load(y), np.load(x) @ VALUES[name].T, rtol=1e-4, atol=1e-5)


def test_a_gguf_keeps_the_scale_or_has_it_in_its_values(subtile, model, tmp_path):
    def convert(*options):
        subtile.text("convert", model, tmp_path / "out.gguf", *options)
        tensors = gguf.GGUFReader(tmp_path / "out.gguf").tensors
        return {
            each.name: np.array(gguf.dequantize(each.data, each.tensor_type)) for each in tensors
        }

    kept = convert()
    assert kept.keys() == TENSORS.keys()
    for name, stored in TENSORS.items():
        assert_array_equal(
            kept[name], gguf.dequantize(*stored) if type(stored) is tuple else stored
        )
    assert_array_equal(convert("--format", "nvfp4")[f"{UP}.scale"], TENSORS[f"{UP}.scale"])
    rounded = convert("--format", "q8_0")
    assert rounded.keys() == VALUES.keys()
    for name, values in VALUES.items():
        assert np.linalg.norm(rounded[name] - values) < 0.01 * np.linalg.norm(values)


def test_other_tensors_of_that_name_stay(inspect, tmp_path):
    tensors = {"blk.0.ffn_gate_inp.weight": normal(3, 64), "blk.0.ffn_gate_inp.scale": normal(64)}
    tensors |= {f"{EXPERTS}.weight": normal(3, 4, 64), f"{EXPERTS}.scale": normal(3)}
    for architecture in ("gemma4", "unknown"):
        path = write_gguf(tmp_path / f"{architecture}.gguf", architecture, {}, tensors)
        assert inspect(path).keys() == tensors.keys()
