"""Writes small, sound inputs for the fuzz targets: `python seeds.py FOLDER`."""

import io
import json
import struct
import sys
from pathlib import Path

import gguf
import layers
import numpy as np
import raw_files as raw
from gguf_models import old_imatrix_bytes


def gguf_seeds():
    words = struct.pack("<IQ", raw.GGUF_STRING, 2) + raw.gguf_string("a") + raw.gguf_string("é")
    keys = [
        raw.gguf_key("general.alignment", raw.GGUF_U32, 16),
        raw.gguf_key("split.count", raw.GGUF_U16, 1),
        raw.gguf_key("words", raw.GGUF_ARRAY, words),
        raw.gguf_key("nested", raw.GGUF_ARRAY, struct.pack("<IQ", raw.GGUF_ARRAY, 1) + words),
    ]
    random = np.random.default_rng(0)
    for kind, (block, size) in gguf.GGML_QUANT_SIZES.items():
        records = [raw.gguf_record("b", [4]), raw.gguf_record("w", [2, block], kind, 16)]
        yield raw.gguf_bytes(records, random.bytes(16 + 2 * size), keys, alignment=16)

    keys = [raw.gguf_key("general.architecture", raw.GGUF_STRING, raw.gguf_string("llama"))]
    keys += [raw.gguf_key("llama.block_count", raw.GGUF_U32, 3)]
    keys += [raw.gguf_key("llama.rope.dimension_count", raw.GGUF_U32, 8)]
    keys += [raw.gguf_key("llama.rope.scaling.type", raw.GGUF_STRING, raw.gguf_string("yarn"))]
    records = [raw.gguf_record("w.scale", [2])]
    records += [raw.gguf_record("w.weight", [2, 3, 32], raw.GGUF_Q4_0, 32)]
    yield raw.gguf_bytes(records, random.bytes(32 + 6 * 18), keys)


def imatrix_seeds():
    yield old_imatrix_bytes({"a.weight": np.ones(8), "b.weight": np.ones((2, 4))})
    names = struct.pack("<IQ", raw.GGUF_STRING, 1) + raw.gguf_string("a.txt")
    keys = [raw.gguf_key("imatrix.datasets", raw.GGUF_ARRAY, names)]
    keys += [raw.gguf_key("imatrix.chunk_count", raw.GGUF_U32, 3)]
    records = [raw.gguf_record("w.in_sum2", [2, 4]), raw.gguf_record("w.counts", [2, 1], offset=32)]
    yield raw.gguf_bytes(records, np.ones(10, np.float32).tobytes(), keys)


def settings_seeds():
    steps = [{"targets": ["Linear"], "location": "input"}]
    more = {"transform_config": {"config_groups": {"R": {"type": "hadamard", "apply": steps}}}}
    more |= {"algo_config": [{"name": "awq"}], "dynamic": {"+:.*": {"group_size": 64}}}
    rope = {"rope_type": "llama3", "rope_theta": 1e4, "factor": 8, "low_freq_factor": 1}
    model = {"model_type": "gemma", "num_hidden_layers": 2, "rope_parameters": rope}
    for kind in ("gptq-auto-round-v1", "packed3", "fp8-inverse-block", "mlx-own-settings"):
        for settings in (layers.EVERY_KIND[kind].config, layers.EVERY_KIND[kind].config | more):
            yield json.dumps(model | {"quantization_config": settings}).encode()


def npy_seeds():
    for dtype in ("<f2", ">f4", "<f8", "|u1", ">i8", "?", ">c8"):
        for order, version in (("C", (1, 0)), ("F", (2, 0))):
            file = io.BytesIO()
            np.lib.format.write_array(file, np.ones((2, 3, 4), dtype, order), version)
            yield file.getvalue()


def safetensors_seeds():
    def seed(arrays, settings, metadata=None, index=""):
        config = json.dumps({"name": "é😀\n", "limit": np.inf, "quantization_config": settings})
        return f"{config}\0{index}\0".encode() + raw.safetensors_bytes(arrays, metadata)

    small = [layers.bitsandbytes(nested=nested, shape=(6, 50)) for nested in (False, True)]
    for layer in [*layers.EVERY_KIND.values(), *small]:
        if sum(array.nbytes for array in layer.arrays.values()) < 5000:
            yield seed(layer.named_arrays("l"), layer.config)

    arrays = {"w": np.ones(16, np.uint8), "w.part1": np.ones(2, np.uint8)}
    description = json.dumps({"format": "int4g32", "shape": [1, 32]})
    yield seed(arrays, None, {"subtile.version": "1", "subtile.tensor.w": description})
    files = {"w": "model-00001-of-00002.safetensors", "w.part1": "sub/b.safetensors"}
    yield seed(arrays, None, index=json.dumps({"weight_map": files}))


def write_seeds(folder):
    makers = {"gguf": gguf_seeds, "npy": npy_seeds, "safetensors": safetensors_seeds}
    makers |= {"imatrix": imatrix_seeds, "settings": settings_seeds}
    for parser, make in makers.items():
        (folder / parser).mkdir(parents=True, exist_ok=True)
        for number, data in enumerate(make()):
            (folder / parser / f"seed{number}").write_bytes(data)


if __name__ == "__main__":
    write_seeds(Path(sys.argv[1]))
