"""Quantised layers in safetensors: each layout, each way to configure it, and each doubt."""

import json

import layers
import numpy as np
import pytest
from layers import EVERY_KIND, NAME, WEIGHT, awq, fp8, gptq, int8, mxfp4, nvfp4, packed
from numpy.testing import assert_allclose, assert_array_equal
from raw_files import safetensors_bytes

# A value is a product of up to three floats, each step rounded to f32.
F32_ROUNDING = 2**-22


def assert_is(decoded, layer):
    assert list(decoded) == [WEIGHT]
    assert_allclose(decoded[WEIGHT], layer.values, rtol=F32_ROUNDING, strict=False)


@pytest.mark.parametrize("layer", EVERY_KIND.values(), ids=EVERY_KIND)
def test_layer_decodes_and_survives_our_own_container(subtile, decode, tmp_path, layer):
    folder = layer.write(tmp_path / "model")
    decoded = decode(folder)
    assert_is(decoded, layer)
    subtile.text("convert", folder, tmp_path / "copy.safetensors")
    assert_array_equal(decode(tmp_path / "copy.safetensors")[WEIGHT], decoded[WEIGHT])


def test_layers_have_their_own_bits_and_some_have_none(decode, inspect, tmp_path):
    mixed = {"a": gptq(4), "b": gptq(8, group=64), "c": gptq(2, group=None), "d": gptq(3)}
    arrays = {"head.weight": np.ones((4, 8), np.float16), "a.bias": np.ones(32, np.float16)}
    for name, layer in mixed.items():
        arrays |= layer.named_arrays(name)
    (tmp_path / "model.safetensors").write_bytes(safetensors_bytes(arrays))
    layers.write_config(tmp_path, mixed["a"].config | {"dynamic": {"+:b": {"bits": 8}, "-:h": {}}})
    decoded = decode(tmp_path)
    assert set(decoded) == {"head.weight", "a.bias", *(name + ".weight" for name in mixed)}
    assert inspect(tmp_path)["head.weight"]["format"] == "f16"
    for name, layer in mixed.items():
        assert_array_equal(decoded[name + ".weight"], layer.values)


def test_mixed_precision_finds_each_layers_group(decode, tmp_path):
    mixed = {"a": packed(4), "b": packed(8, 64, symmetric=False), "c": packed(7), "d": nvfp4(False)}
    arrays, weights = {}, []
    for name, layer in mixed.items():
        arrays |= layer.named_arrays(name)
        weights.append(layer.config["config_groups"]["g0"]["weights"])
    (tmp_path / "model.safetensors").write_bytes(safetensors_bytes(arrays))
    layers.write_config(tmp_path, layers.compressed_config(*weights) | {"version": "0.18.0"})
    decoded = decode(tmp_path)
    for name, layer in mixed.items():
        assert_allclose(decoded[name + ".weight"], layer.values, rtol=F32_ROUNDING)


@pytest.mark.parametrize(("version", "straddle"), [("0.17.1", False), ("0.21.0", True)])
def test_the_release_settles_rows_that_both_packings_fit(decode, tmp_path, version, straddle):
    layer = packed(3, group=None, straddle=straddle, shape=(4, 16)).with_config(version=version)
    assert_is(decode(layer.write(tmp_path)), layer)


@pytest.mark.parametrize(
    ("stored_zero", "code", "version", "value"), [(15, 3, 1, 1.5), (7, 9, 1, 0.5), (7, 9, 2, 1.0)]
)
@pytest.mark.parametrize("by_option", [False, True])
def test_gptq_zero_points(decode, tmp_path, stored_zero, code, version, value, by_option):
    layer = gptq(version=3 - version if by_option else version, shape=(8, 32)).with_arrays(
        {
            ".qweight": layers.pack(np.full((32, 8), code), 4, axis=0),
            ".qzeros": layers.pack(np.array([[stored_zero] + [7] * 7]), 4),
            ".scales": np.full((1, 8), 0.5, np.float16),
        }
    )
    options = ("--gptq-version", version) if by_option else ()
    assert set(decode(layer.write(tmp_path), *options)[WEIGHT][0]) == {value}


V2 = gptq(version=2, group=128, shape=(32, 960))
V2_TEXT = json.dumps(
    {"name": "é😀", "quantization_config": V2.config}, indent=1, ensure_ascii=False
)
V2_FILES = {
    "byte-order mark": {"config.json": V2_TEXT.encode("utf-8-sig")},
    "crlf": {"config.json": V2_TEXT.replace("\n", "\r\n").encode()},
    "utf-16": {"config.json": V2_TEXT.encode("utf-16")},
    "utf-16 big-endian": {"config.json": ("\ufeff" + V2_TEXT).encode("utf-16-be")},
    "utf-16 without a mark": {"config.json": V2_TEXT.encode("utf-16-le")},
    "upper case": {"CONFIG.JSON": V2_TEXT.upper().replace("FALSE", "false").encode()},
    "numbers in quotes": {
        "config.json": {"quantization_config": V2.config | {"group_size": "128"}}
    },
    "whole floats": {"config.json": {"quantization_config": V2.config | {"group_size": 128.0}}},
    "python's infinity": {"config.json": {"limit": [np.inf], "quantization_config": V2.config}},
    "exponents": {"config.json": {"limits": [1e30, 1e-30], "quantization_config": V2.config}},
    "text_config": {"config.json": {"text_config": {"quantization_config": V2.config}}},
    "a file of its own": {"config.json": {}, "quantize_config.json": V2.config},
    "old names": {"quant_config.json": {"w_bit": 4, "q_group_size": 128, "format": "gptq_v2"}},
    "half in each file": {
        "config.json": {"quantization_config": {"quant_method": "gptq", "bits": 4}},
        "quantize_config.json": V2.config,
    },
}


@pytest.mark.parametrize("files", V2_FILES.values(), ids=V2_FILES)
def test_configuration_as_people_have_it(decode, tmp_path, files):
    V2.without_config().write(tmp_path)
    for name, text in files.items():
        (tmp_path / name).write_bytes(
            text if isinstance(text, bytes) else json.dumps(text).encode()
        )
    assert_is(decode(tmp_path), V2)


def test_static_groups_need_no_group_indices(decode, tmp_path):
    layer = gptq().with_arrays({".g_idx": None}).with_config(desc_act=True, static_groups=True)
    assert_is(decode(layer.write(tmp_path)), layer)


def test_a_symmetric_layer_ignores_the_zero_points_of_early_releases(decode, tmp_path):
    layer = packed().with_arrays({".weight_zero_point": np.zeros((20, 4), np.int8)})
    assert_is(decode(layer.write(tmp_path)), layer)


def test_a_layer_is_symmetric_unless_its_configuration_says_otherwise(decode, tmp_path):
    layer = packed().with_config(**layers.compressed_config({"num_bits": 4, "group_size": 32}))
    assert_is(decode(layer.write(tmp_path)), layer)


def test_modelopt_configuration_in_its_own_file(decode, tmp_path):
    layer = nvfp4(modelopt=True, shape=(128, 64))
    layer.without_config().write(tmp_path)
    (tmp_path / "hf_quant_config.json").write_text('{"quantization": {"quant_algo": "NVFP4"}}')
    assert_is(decode(tmp_path), layer)


ONES = np.ones((8, 8), np.float16)
DOUBTS = {
    "no config.json": gptq().without_config(),
    "'marlin'": gptq().with_config(checkpoint_format="marlin"),
    "format is 'marlin'": gptq().with_config(is_marlin_format=True),
    "'bitblas'": gptq().with_config(format="BitBLAS"),
    "'gptq_p'": gptq(3).with_config(format="gptq_p"),
    "both gptq and gptq_v2": gptq(version=2).with_config(format="gptq"),
    "5 bits": gptq(5, version=2),
    "pack_dtype": gptq().with_config(pack_dtype="int16"),
    "'auto_round:exllamav2'": gptq().with_config(
        quant_method="intel/auto-round", backend="auto_round:exllamav2"
    ),
    "g_idx is missing": gptq(act_order=True).with_arrays({".g_idx": None}),
    "qzeros' is missing": gptq().with_arrays({".qzeros": None}),
    "lacks one group_size": V2.with_config(group_size=None),
    "'gemv'": awq().with_config(version="GEMV"),
    "as the configuration says": awq().with_config(quant_method="gptq"),
    "several layouts": packed(8).without_config(),
    "version of compressed-tensors": packed(3, group=None, shape=(4, 16)),
    "no num_bits": packed(4).with_config(**packed(8).config),
    "weight_zero_point is missing": packed(symmetric=False).with_arrays(
        {".weight_zero_point": None}
    ),
    "does not fit": packed().with_arrays({".weight_shape": np.int64([128, 20])}),
    "whole words": packed(symmetric=False, shape=(2, 7, 64)),
    "weight_block_size": fp8((16, 32)).without_config(),
    "scales are missing": fp8((16, 32)).with_arrays({".weight_scale_inv": None}),
    "scales are in rows": nvfp4(modelopt=True, shape=(128, 64)).without_config(),
    "pre_quant_scale": nvfp4(modelopt=True).with_arrays({".pre_quant_scale": ONES[0]}),
    "MXFP6": mxfp4().with_arrays({".weight_packed": np.zeros((12, 72), np.uint8)}),
    "'mx_int'": mxfp4().with_config(quant_method="auto-round", data_type="mx_int"),
    "'lut-b'": packed().with_arrays({".weight_shape": None}).with_config(format="lut-b"),
    "block int8 or": int8().with_arrays({".weight_scale": np.ones((2, 4), np.float32)}),
    "block int8,": int8().with_arrays({".weight_scale": None, ".weight_scale_inv": ONES}),
    "FBGEMM": fp8((1, 32), shape=(2, 32, 32)).with_config(quant_method="fbgemm_fp8"),
    "8-bit layout": layers.Layer({".weight": ONES.astype(np.int8), ".SCB": ONES[0]}, None, ONES),
    "gives its bits and group_size": layers.mlx().without_config(),
    "MLX's 3 bits": layers.mlx().with_config(bits=3),
    "mode 'nvfp4'": layers.mlx().with_config(mode="nvfp4").with_arrays({".biases": None}),
    "quant_map' is missing": layers.bitsandbytes().with_arrays({".weight.quant_map": None}),
}


@pytest.mark.parametrize("cause", DOUBTS)
def test_a_layer_in_doubt_fails_alone_and_says_why(subtile, decode, inspect, tmp_path, cause):
    folder = DOUBTS[cause].with_arrays({".other": ONES}).write(tmp_path / "model")
    assert cause in inspect(folder)[WEIGHT]["problem"]
    message = subtile.error("convert", folder, tmp_path / "out.safetensors")
    assert WEIGHT in message
    assert cause in message
    assert_array_equal(decode(folder, "--tensor", NAME + ".other")[NAME + ".other"], ONES)


def test_nvfp4_scales_that_may_be_in_tiles_are_refused(inspect, tmp_path):
    nvfp4(modelopt=True, shape=(128, 64)).write(tmp_path, {"quantization_config": "{}"})
    assert "tiles" in inspect(tmp_path)[WEIGHT]["problem"]


@pytest.mark.parametrize("group", [-1, 4, 2**31 - 1])
def test_a_group_index_out_of_range_is_refused(subtile, tmp_path, group):
    indices = np.zeros(128, np.int32)
    indices[77] = group
    folder = gptq().with_arrays({".g_idx": indices}).write(tmp_path / "model")
    assert str(group) in subtile.error("convert", folder, tmp_path / "w.npy")
    assert str(group) in subtile.error("convert", folder, tmp_path / "folder")


def test_a_damaged_configuration_fails_only_what_needs_it(subtile, inspect, tmp_path):
    gptq().with_arrays({".other": ONES}).write(tmp_path)
    (tmp_path / "config.json").write_text('{\n "bits": 4,\n}')
    assert "config.json: invalid JSON at line 3, column 1" in subtile.error("inspect", tmp_path)
    tensors = inspect(tmp_path / "model.safetensors")
    assert "line 3" in tensors[WEIGHT]["problem"]
    assert tensors[NAME + ".other"]["problem"] is None
