"""A small model, written and decoded by the `gguf` package."""

from dataclasses import dataclass
from pathlib import Path

import gguf
import numpy as np
import pytest

Type = gguf.GGMLQuantizationType

TENSORS = {
    "blk.0.attn_norm.weight": (Type.F32, (96,)),
    "blk.0.attn_q.weight": (Type.Q4_0, (40, 96)),
    "blk.1.attn_q.weight": (Type.Q4_0, (40, 96)),
    "blk.0.ffn_up.weight": (Type.Q8_0, (72, 96)),
    "blk.0.ffn_down.weight": (Type.F16, (24, 43)),
    "blk.0.ffn_up_exps.weight": (Type.Q5_0, (3, 16, 64)),
}


@dataclass
class Model:
    path: Path
    values: dict


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    model = Model(tmp_path_factory.mktemp("model") / "model.gguf", {})
    random = np.random.default_rng(0)
    writer = gguf.GGUFWriter(model.path, "llama")
    for name, (kind, shape) in TENSORS.items():
        packed = gguf.quantize(random.standard_normal(shape, np.float32), kind)
        model.values[name] = gguf.dequantize(packed, kind)
        writer.add_tensor(name, packed, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return model
