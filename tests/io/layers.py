"""Quantised layers made with NumPy from each format's definition, and their values."""

import json
from dataclasses import dataclass

import ml_dtypes
import numpy as np
from raw_files import safetensors_bytes

NAME = "model.layers.0.mlp.up_proj"
WEIGHT = NAME + ".weight"
E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
E4M3 = ml_dtypes.float8_e4m3fn


@dataclass
class Layer:
    #: By what follows the layer's name.
    arrays: dict
    config: dict | None
    values: np.ndarray

    def named_arrays(self, name=NAME):
        return {name + suffix: array for suffix, array in self.arrays.items()}

    def write(self, folder, metadata=None):
        folder.mkdir(exist_ok=True)
        (folder / "model.safetensors").write_bytes(safetensors_bytes(self.named_arrays(), metadata))
        if self.config is not None:
            write_config(folder, self.config)
        return folder

    def with_config(self, **settings):
        return Layer(self.arrays, (self.config or {}) | settings, self.values)

    def with_arrays(self, arrays):
        """An array of None is removed."""
        merged = {key: array for key, array in (self.arrays | arrays).items() if array is not None}
        return Layer(merged, self.config, self.values)

    def without_config(self):
        return Layer(self.arrays, None, self.values)


def write_config(folder, settings, model_type="llama"):
    config = {"model_type": model_type, "quantization_config": settings}
    (folder / "config.json").write_text(json.dumps(config, indent=2))


def pack(fields, bits, axis=-1, straddle=True):
    """Fields in 32-bit words along an axis, lowest bit first."""
    fields = np.moveaxis(fields, axis, -1)
    index = np.arange(fields.shape[-1])
    start = index * bits if straddle else index // (32 // bits) * 32 + index % (32 // bits) * bits
    stream = np.zeros((*fields.shape[:-1], -(-(start[-1] + bits) // 32) * 32), np.uint8)
    for bit in range(bits):
        stream[..., start + bit] = fields >> bit & 1
    return np.moveaxis(np.packbits(stream, -1, "little").view(np.int32), -1, axis)


def pack_nibbles(codes):
    return (codes[..., 0::2] | codes[..., 1::2] << 4).astype(np.uint8)


class Integers:
    """Random codes [N, K], with scales and zero points [N, groups]."""

    def __init__(self, bits, group, shape, symmetric, act_order, scale_type=np.float16):
        random = np.random.default_rng(bits)
        self.group_of = np.arange(shape[-1], dtype=np.int32) // (group or shape[-1])
        groups = (*shape[:-1], self.group_of[-1] + 1)
        if act_order:
            random.shuffle(self.group_of)
        self.codes = random.integers(0, 1 << bits, shape)
        self.scales = random.uniform(-0.02, 0.02, groups).astype(scale_type)
        middle = np.full(groups, 1 << bits - 1)
        self.zeros = middle if symmetric else random.integers(0, 1 << bits, groups)
        levels = self.codes - self.zeros[..., self.group_of]
        self.values = levels * self.scales.astype(np.float64)[..., self.group_of]


def gptq(bits=4, group=32, version=1, symmetric=False, act_order=False, shape=(32, 128)):
    layer = Integers(bits, group, shape, symmetric, act_order)
    zeros = pack(layer.zeros.T, bits)
    if version == 1 and bits == 3:
        zeros = pack((layer.zeros.T - 1) % 8, bits)
    elif (
        version == 1
    ):  # GPTQModel subtracts from whole words, so a zero borrows from its neighbour.
        zeros = zeros - pack(np.ones_like(layer.zeros.T), bits)
    arrays = {
        ".qweight": pack(layer.codes.T, bits, axis=0),
        ".qzeros": zeros,
        ".scales": layer.scales.T,
        ".g_idx": layer.group_of,
    }
    config = {"quant_method": "gptq", "bits": bits, "group_size": group or -1, "sym": symmetric}
    config |= {"desc_act": act_order} | ({"checkpoint_format": "gptq_v2"} if version == 2 else {})
    return Layer(arrays, config, layer.values)


def awq(group=32, shape=(24, 128)):
    layer = Integers(4, group, shape, symmetric=False, act_order=False)
    order = np.arange(shape[0]).reshape(-1, 8)[:, [0, 2, 4, 6, 1, 3, 5, 7]].ravel()
    arrays = {
        ".qweight": pack(layer.codes[order].T, 4),
        ".qzeros": pack(layer.zeros[order].T, 4),
        ".scales": layer.scales.T,
    }
    config = {"quant_method": "awq", "bits": 4, "group_size": group, "version": "gemm"}
    return Layer(arrays, config, layer.values)


def compressed_config(*weights):
    groups = {f"g{i}": {"targets": ["Linear"], "weights": each} for i, each in enumerate(weights)}
    return {"quant_method": "compressed-tensors", "config_groups": groups}


def packed(bits=4, group=32, symmetric=True, act_order=False, straddle=True, shape=(20, 128)):
    layer = Integers(bits, group, shape, symmetric, act_order, ml_dtypes.bfloat16)
    arrays = {
        ".weight_packed": pack(layer.codes, bits, straddle=straddle),
        ".weight_scale": layer.scales,
        ".weight_shape": np.array(shape, np.int64),
    }
    if not symmetric:
        arrays[".weight_zero_point"] = pack(layer.zeros, bits, axis=-2, straddle=straddle)
    if act_order:
        arrays[".weight_g_idx"] = layer.group_of
    weights = {"num_bits": bits, "type": "int", "symmetric": symmetric, "group_size": group}
    return Layer(arrays, compressed_config(weights), layer.values)


def int8(symmetric=True):
    layer = Integers(8, None, (20, 100), symmetric, act_order=False)
    arrays = {".weight": (layer.codes - 128).astype(np.int8), ".weight_scale": layer.scales}
    if not symmetric:
        arrays[".weight_zero_point"] = (layer.zeros - 128).astype(np.int8)
    weights = {"num_bits": 8, "type": "int", "symmetric": symmetric}
    return Layer(arrays, compressed_config(weights), layer.values)


def mxfp4(names=(".weight_packed", ".weight_scale"), shape=(12, 96)):
    random = np.random.default_rng(1)
    codes = random.integers(0, 16, shape)
    exponents = random.integers(115, 130, (*shape[:-1], shape[-1] // 32), np.uint8)
    values = E2M1[codes] * np.exp2(exponents - 127.0).repeat(32, -1)
    data = pack_nibbles(codes)
    if names[0].endswith("blocks"):
        data = data.reshape(*exponents.shape, 16)
    return Layer({names[0]: data, names[1]: exponents}, None, values)


def nvfp4(modelopt, shape=(12, 48)):
    random = np.random.default_rng(2)
    codes = random.integers(0, 16, shape)
    scales = random.uniform(1, 400, (shape[0], shape[1] // 16)).astype(E4M3)
    values = E2M1[codes] * scales.astype(np.float64).repeat(16, -1)
    if modelopt:
        factor = np.array(0.0003, np.float32)
        arrays = {".weight": pack_nibbles(codes), ".weight_scale_2": factor}
        config = {"quant_method": "modelopt", "quant_algo": "NVFP4"}
    else:
        factor = 1 / 3000
        arrays = {".weight_packed": pack_nibbles(codes), ".weight_global_scale": np.float32([3000])}
        config = compressed_config({"num_bits": 4, "type": "float", "group_size": 16})
    return Layer(arrays | {".weight_scale": scales}, config, values * factor)


def fp8(tile, suffix=".weight_scale_inv", shape=(40, 100), scale_shape=None, code_type=E4M3):
    random = np.random.default_rng(3)
    codes = random.normal(0, 50, shape).astype(code_type)
    tiles = (*shape[:-2], -(-shape[-2] // tile[0]), -(-shape[-1] // tile[1]))
    scales = random.uniform(0.001, 0.002, tiles).astype(np.float32)
    spread = scales.repeat(tile[0], -2).repeat(tile[1], -1)[..., : shape[-2], : shape[-1]]
    stored = scales if scale_shape is None else scales.reshape(scale_shape)
    config = {"quant_method": "fp8"}
    if min(tiles[-2:]) > 1:
        config["weight_block_size"] = list(tile)
    return Layer({".weight": codes, suffix: stored}, config, codes.astype(np.float64) * spread)


def bitsandbytes(kind="nf4", nested=False, storage=np.uint8, shape=(180, 100), block=64):
    """Its blocks run across the ends of rows. The tables are random: only the stored ones count."""
    random = np.random.default_rng(4)
    codes = random.integers(0, 16, shape[0] * shape[1])
    table = random.uniform(-1, 1, 16).astype(np.float32)
    blocks = -(-codes.size // block)
    scales = random.uniform(0.01, 0.1, blocks).astype(np.float32)
    state = {"quant_type": kind, "blocksize": block, "dtype": "float16", "shape": shape}
    data = (codes[0::2] << 4 | codes[1::2]).astype(np.uint8).view(storage).reshape(-1, 1)
    arrays = {".weight": data, ".weight.absmax": scales, ".weight.quant_map": table}
    if nested:
        inner = random.integers(0, 256, blocks, np.uint8)
        inner_table = random.uniform(-1, 1, 256).astype(np.float32)
        outer = random.uniform(0.01, 0.02, -(-blocks // 256)).astype(np.float32)
        state |= {"nested_blocksize": 256, "nested_offset": 0.0537}
        scales = inner_table[inner] * outer.repeat(256)[:blocks] + np.float32(0.0537)
        arrays[".weight.absmax"] = inner
        arrays |= {".weight.nested_absmax": outer, ".weight.nested_quant_map": inner_table}
    text = np.frombuffer(json.dumps(state).encode(), np.uint8)
    arrays[".weight.quant_state.bitsandbytes__" + kind] = text
    values = table[codes].astype(np.float64) * scales.repeat(block)[: codes.size]
    return Layer(arrays, None, values.reshape(shape))


def mlx(bits=4, group=64, shape=(20, 128), scale_type=np.float16):
    layer = Integers(bits, group, shape, symmetric=True, act_order=False, scale_type=scale_type)
    biases = np.random.default_rng(5).uniform(-0.2, 0.2, layer.scales.shape).astype(scale_type)
    scales, offsets = (each.astype(np.float64).repeat(group, -1) for each in (layer.scales, biases))
    arrays = {".weight": pack(layer.codes, bits).view(np.uint32)}
    arrays |= {".scales": layer.scales, ".biases": biases}
    config = {"group_size": group, "bits": bits, "mode": "affine"}
    return Layer(arrays, config, layer.codes * scales + offsets)


def auto_round(layer, packing):
    """AutoRound's own configuration for arrays that are GPTQ's or AWQ's."""
    config = {"quant_method": "auto-round", "packing_format": packing, "autoround_version": "0.16"}
    config |= {key: layer.config[key] for key in ("bits", "group_size")}
    return Layer(layer.arrays, config | {"data_type": "int", "iters": 50}, layer.values)


def inverse_fp8(method, tile, scale_shape=None):
    """GPTQModel's FP8, whose codes are divided by their scales."""
    layer = fp8(tile, scale_shape=scale_shape)
    inverse = 1 / layer.arrays[".weight_scale_inv"]
    layer = layer.with_arrays({".weight_scale_inv": np.asarray(inverse)})
    return layer.with_config(weight_scale_method=method, weight_scale_semantics="inverse")


#: One of each layout that is read.
EVERY_KIND = {
    **{
        f"gptq{bits}-v{version}": gptq(bits, version=version)
        for bits in (2, 3, 4, 8)
        for version in (1, 2)
    },
    "gptq-symmetric": gptq(symmetric=True),
    "gptq-act-order": gptq(act_order=True),
    "gptq3-act-order": gptq(3, act_order=True),
    "gptq-per-channel": gptq(group=None),
    "gptq-short-last-group": gptq(group=128, shape=(32, 960)),
    "gptq-without-g_idx": gptq().with_arrays({".g_idx": None}),
    "awq": awq(),
    "gptq-auto-round-v1": auto_round(gptq(symmetric=True), "auto_round:auto_gptq"),
    "gptq-auto-round-v2": auto_round(gptq(version=2), "auto_round"),
    "gptq-auto-round-gptqmodel": auto_round(gptq(version=2), "auto_round:gptqmodel"),
    "awq-auto-round": auto_round(awq(), "auto_round:auto_awq"),
    **{f"packed{bits}": packed(bits) for bits in range(1, 9)},
    **{f"packed{bits}-zeros": packed(bits, symmetric=False) for bits in (2, 3, 4, 8)},
    **{f"packed{bits}-old": packed(bits, symmetric=False, straddle=False) for bits in (3, 5, 6, 7)},
    "packed-per-channel": packed(group=None, shape=(20, 100)),
    "packed-act-order": packed(act_order=True),
    "packed-experts": packed(symmetric=False, shape=(3, 16, 64)),
    "int8": int8(),
    "int8-zeros": int8(symmetric=False),
    "mxfp4-compressed": mxfp4(),
    "mxfp4-gpt-oss": mxfp4((".blocks", ".scales"), (3, 12, 96)),
    "mxfp4-transformers": mxfp4(("_blocks", "_scales"), (3, 12, 96)),
    "nvfp4-compressed": nvfp4(modelopt=False),
    "nvfp4-modelopt": nvfp4(modelopt=True),
    "fp8-block": fp8((16, 32)),
    "fp8-block-as-group-size": fp8((16, 32)).with_config(
        weight_block_size=None, group_size=[16, 32]
    ),
    "fp8-block-modelopt": fp8((16, 32), ".weight_scale", scale_shape=(3, 1, 4, 1)),
    "fp8-inverse-block": inverse_fp8("block", (16, 32)),
    "fp8-inverse-row": inverse_fp8("row", (1, 100), (40,)),
    "fp8-inverse-tensor": inverse_fp8("tensor", (40, 100), ()),
    "fp8-block-experts": fp8((16, 32), shape=(2, 32, 64)),
    "fp8-per-channel": fp8((1, 100), ".weight_scale"),
    "fp8-per-channel-flat": fp8((1, 100), ".weight_scale", scale_shape=(40,)),
    "fp8-per-tensor": fp8((40, 100), ".weight_scale", scale_shape=()),
    "fp8-per-expert": fp8((32, 64), ".weight_scale", (2, 32, 64), scale_shape=(2,)),
    "fp8-e5m2": fp8((1, 100), ".weight_scale", code_type=ml_dtypes.float8_e5m2),
    **{f"mlx{bits}": mlx(bits) for bits in (2, 3, 4, 5, 6, 8)},
    "mlx-experts": mlx(group=32, shape=(2, 8, 96), scale_type=ml_dtypes.bfloat16),
    "mlx-own-settings": mlx(8, 32).with_config(
        bits=4, group_size=64, **{NAME: {"bits": 8, "group_size": 32}, "lm_head": False}
    ),
    "nf4": bitsandbytes(),
    "nf4-nested": bitsandbytes(nested=True),
    "fp4-stored-as-bf16": bitsandbytes("fp4", storage=ml_dtypes.bfloat16, block=128),
}
