"""Each format's own package as the judge: it writes and we read, or we write and it reads.

These need PyTorch and the packages in requirements-packages.txt, and skip without them.
"""

import json
import re

import numpy as np
import pytest
from layers import EVERY_KIND, NAME, WEIGHT, write_config
from numpy.testing import assert_allclose, assert_array_equal
from raw_files import normal

torch = pytest.importorskip("torch", reason="needs tests/io/requirements-packages.txt")
safetensors_torch = pytest.importorskip("safetensors.torch")

F32_ROUNDING = 2**-22
# Some packages decode in bf16, rounding the scale and then the product.
TWO_BF16_ROUNDINGS = 2**-7


def write_layer(folder, arrays, config=None):
    arrays = {f"{NAME}.{key}": array.contiguous() for key, array in arrays.items()}
    safetensors_torch.save_file(arrays, folder / "model.safetensors")
    if config:
        write_config(folder, config)


def linear(rows=64, columns=256):
    layer = torch.nn.Linear(columns, rows, bias=False)
    layer.weight.data = torch.from_numpy(normal(rows, columns)) * 0.05
    return layer


@pytest.mark.parametrize("bits", [2, 3, 4, 8])
@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(("group", "act_order"), [(32, False), (64, True), (-1, False)])
def test_gptqmodel_writes(decode, tmp_path, bits, version, group, act_order):
    gptqmodel = pytest.importorskip("gptqmodel")
    from gptqmodel.nn_modules.qlinear.torch import TorchLinear
    from gptqmodel.utils.model import convert_gptq_v2_to_v1_format_module

    torch.manual_seed(bits)
    group_of = torch.arange(256, dtype=torch.int32) // (256 if group < 0 else group)
    group_of = group_of[torch.randperm(256)] if act_order else group_of
    groups = (64, int(group_of.max()) + 1)
    zeros = torch.randint(0, 1 << bits, groups).float()
    scales = (torch.rand(groups) * 0.01 + 0.01).half().float()
    source = linear()
    levels = torch.randint(0, 1 << bits, (64, 256)) - zeros[:, group_of]
    source.weight.data = levels * scales[:, group_of]

    layer = TorchLinear(bits, group, False, act_order, 256, 64)
    layer.pack_original(source, scales, zeros, group_of)
    form = "gptq" if version == 1 else "gptq_v2"
    config = gptqmodel.QuantizeConfig(
        bits=bits, group_size=group, sym=False, desc_act=act_order, format=form
    )
    if version == 1:
        convert_gptq_v2_to_v1_format_module(layer, config)
    write_layer(tmp_path, layer.state_dict())
    config.save_pretrained(str(tmp_path))
    assert_array_equal(decode(tmp_path)[WEIGHT], source.weight.data)


def compressed_tensors_decode(arrays, config, form):
    from compressed_tensors import BaseCompressor

    scheme = next(iter(config.config_groups.values()))
    return BaseCompressor.get_value_from_registry(form).decompress(arrays, scheme)["weight"]


GROUPS = {"strategy": "group", "group_size": 32}
SCHEMES = [
    *(("pack-quantized", {"num_bits": bits, **GROUPS}) for bits in range(1, 9)),
    *(
        ("pack-quantized", {"num_bits": bits, "symmetric": False, **GROUPS})
        for bits in (3, 4, 6, 8)
    ),
    ("pack-quantized", {"num_bits": 4, "strategy": "channel", "symmetric": False}),
    ("pack-quantized", {"num_bits": 4, "strategy": "tensor", "symmetric": False}),
    ("int-quantized", {"num_bits": 8, "strategy": "channel"}),
    ("int-quantized", {"num_bits": 8, "strategy": "tensor", "symmetric": False}),
    ("float-quantized", {"type": "float", "strategy": "channel"}),
    ("float-quantized", {"type": "float", "strategy": "tensor"}),
    ("float-quantized", {"type": "float", "strategy": "block", "block_structure": [16, 128]}),
    ("mxfp8-quantized", {"type": "float", "scale_dtype": "torch.uint8", **GROUPS}),
    (
        "mxfp4-pack-quantized",
        {"type": "float", "num_bits": 4, "scale_dtype": "torch.uint8", **GROUPS},
    ),
    (
        "nvfp4-pack-quantized",
        {"type": "float", "num_bits": 4, "strategy": "tensor_group", "group_size": 16},
    ),
]


@pytest.mark.parametrize(("form", "weights"), SCHEMES)
def test_compressed_tensors_writes(decode, tmp_path, form, weights):
    package = pytest.importorskip("compressed_tensors")
    from compressed_tensors.quantization import QuantizationConfig, apply_quantization_config

    groups = {"group_0": {"targets": ["Linear"], "weights": weights}}
    config = QuantizationConfig(config_groups=groups, format=form)
    model = torch.nn.Sequential(linear())
    apply_quantization_config(model, config)
    arrays = model[0].state_dict()
    torch.manual_seed(0)
    scales = torch.rand(arrays["weight_scale"].shape) * 0.02 + 0.01
    arrays["weight_scale"] = scales.log2().round().exp2() if form.startswith("mx") else scales
    if "weight_global_scale" in arrays:
        arrays["weight_global_scale"] = torch.tensor([3000.0])
        arrays["weight_scale"] = (scales * 3000).to(torch.float8_e4m3fn).float()
    if not weights.get("symmetric", True):
        arrays["weight_zero_point"] = torch.randint(-3, 4, scales.shape, dtype=torch.int8)
    compressor = package.BaseCompressor.get_value_from_registry(form)
    arrays = compressor.compress(arrays, config.config_groups["group_0"])

    write_layer(
        tmp_path, arrays, json.loads(config.model_dump_json()) | {"version": package.__version__}
    )
    expected = compressed_tensors_decode(arrays, config, form)
    bound = TWO_BF16_ROUNDINGS if form.startswith("nv") else F32_ROUNDING
    assert expected.abs().max() > 0
    assert_allclose(decode(tmp_path)[WEIGHT], expected.float(), rtol=bound)


@pytest.mark.parametrize(
    "kind",
    [kind for kind in EVERY_KIND if re.fullmatch("(gptq|awq)(?!.*(short|act-order)).*", kind)],
)
def test_compressed_tensors_reads_gptq_and_awq_unchanged(subtile, tmp_path, kind):
    package = pytest.importorskip("compressed_tensors")
    from compressed_tensors.quantization import QuantizationConfig

    release = tuple(map(int, package.__version__.split(".")[:2]))
    if kind.startswith("gptq3") and release < (0, 18):
        pytest.skip("compressed-tensors packed 3 bits otherwise before 0.18")
    subtile.text("convert", EVERY_KIND[kind].write(tmp_path / "source"), tmp_path / "out")
    settings = json.loads((tmp_path / "out/config.json").read_text())["quantization_config"]
    del settings["version"]
    stored = safetensors_torch.load_file(tmp_path / "out/model.safetensors")
    arrays = {name.removeprefix(NAME + "."): array for name, array in stored.items()}
    arrays["weight_scale"] = arrays["weight_scale"].float()
    values = compressed_tensors_decode(arrays, QuantizationConfig(**settings), settings["format"])
    assert_array_equal(values, EVERY_KIND[kind].values)


INTEGERS = [f"{family}{bits}g32" for family in ("int", "uint") for bits in range(1, 9)]


@pytest.mark.parametrize(
    "form", [*INTEGERS, "int3g64", "int8", "fp8", "fp8g32x32", "nvfp4", "mxfp4", "nf4"]
)
def test_transformers_runs_our_folder(subtile, decode, tmp_path, form):
    pytest.importorskip("bitsandbytes" if form == "nf4" else "compressed_tensors")
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 2, "vocab_size": 50}
    config = transformers.LlamaConfig(num_hidden_layers=2, tie_word_embeddings=True, **sizes)
    model = transformers.LlamaForCausalLM(config).eval()
    model.save_pretrained(tmp_path / "source")
    subtile.text("convert", tmp_path / "source", tmp_path / "out", "--format", form)

    dtype = torch.bfloat16 if form.endswith("fp4") else torch.float32
    tokens = torch.arange(8)[None]
    original = model(tokens).logits
    ours = {name: torch.from_numpy(values) for name, values in decode(tmp_path / "out").items()}
    assert not model.load_state_dict(ours, strict=False).unexpected_keys
    expected = model(tokens).logits
    theirs = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "out", dtype=dtype)
    # Far nearer to the quantised model than the original is.
    assert (theirs(tokens).logits - expected).norm() < 0.25 * (original - expected).norm()


@pytest.mark.parametrize("kind", ["nf4", "fp4"])
@pytest.mark.parametrize(("nested", "block"), [(False, 64), (True, 64), (True, 256)])
def test_bitsandbytes_writes(decode, tmp_path, kind, nested, block):
    functional = pytest.importorskip("bitsandbytes.functional")
    weight = linear(320, 256).weight.data
    codes, state = functional.quantize_4bit(
        weight, blocksize=block, compress_statistics=nested, quant_type=kind
    )
    arrays = {f"weight.{key}": array for key, array in state.as_dict(packed=True).items()}
    write_layer(tmp_path, arrays | {"weight": codes})
    assert_allclose(
        decode(tmp_path)[WEIGHT], functional.dequantize_4bit(codes, state), rtol=2 * F32_ROUNDING
    )


@pytest.mark.parametrize("block", [64, 256])
def test_bitsandbytes_reads_our_nf4_which_errs_no_more(subtile, decode, tmp_path, block):
    functional = pytest.importorskip("bitsandbytes.functional")
    weight = linear(320, 256).weight.data
    write_layer(tmp_path, {"weight": weight})
    subtile.text("convert", tmp_path, tmp_path / "out", "--format", f"nf4g{block}")
    arrays = safetensors_torch.load_file(tmp_path / "out/model.safetensors")
    codes = arrays.pop(WEIGHT)
    ours = functional.dequantize_4bit(codes, functional.QuantState.from_dict(arrays, "cpu"))
    assert_allclose(decode(tmp_path / "out")[WEIGHT], ours, rtol=F32_ROUNDING)
    theirs = functional.dequantize_4bit(
        *functional.quantize_4bit(weight, blocksize=block, quant_type="nf4")
    )
    assert (ours - weight).norm() <= (theirs - weight).norm()


@pytest.mark.parametrize("bits", [2, 3, 4, 5, 6, 8])
@pytest.mark.parametrize(
    ("group", "scale_type"), [(32, "float32"), (64, "bfloat16"), (128, "float16")]
)
def test_mlx_writes(decode, tmp_path, bits, group, scale_type):
    mx = pytest.importorskip("mlx.core")
    weight = mx.array(normal(24, 256)).astype(getattr(mx, scale_type))
    codes, scales, biases = mx.quantize(weight, group, bits)
    arrays = {WEIGHT: codes, f"{NAME}.scales": scales, f"{NAME}.biases": biases}
    mx.save_safetensors(str(tmp_path / "model.safetensors"), arrays, {"format": "mlx"})
    settings = {"quantization": {"group_size": group, "bits": bits}}
    (tmp_path / "config.json").write_text(json.dumps(settings))
    wide = (each.astype(mx.float32) for each in (scales, biases))
    expected = np.array(mx.dequantize(codes, *wide, group, bits))
    assert_allclose(decode(tmp_path)[WEIGHT], expected, atol=4 * F32_ROUNDING)


def test_modelopt_writes_nvfp4(decode, tmp_path):
    qtensor = pytest.importorskip("modelopt.torch.quantization.qtensor")
    packed, scales, global_scale = qtensor.NVFP4QTensor.quantize(linear(128).weight.data, 16)
    arrays = {
        "weight": packed._quantized_data,
        "weight_scale": scales,
        "weight_scale_2": global_scale,
    }
    write_layer(tmp_path, arrays, {"quant_method": "modelopt", "quant_algo": "NVFP4"})
    expected = packed.dequantize(
        torch.float32, scale=scales, double_scale=global_scale, block_sizes={-1: 16}
    )
    assert_allclose(decode(tmp_path)[WEIGHT], expected, rtol=F32_ROUNDING)


def test_transformers_reads_gpt_oss_as_we_do(decode, tmp_path):
    mxfp4 = pytest.importorskip("transformers.integrations.mxfp4")
    layer = EVERY_KIND["mxfp4-transformers"]
    blocks, scales = (torch.from_numpy(layer.arrays[key]) for key in ("_blocks", "_scales"))
    expected = mxfp4.convert_moe_packed_tensors(blocks, scales, dtype=torch.float32)
    assert_array_equal(decode(layer.write(tmp_path))[WEIGHT], np.swapaxes(expected.numpy(), 1, 2))
