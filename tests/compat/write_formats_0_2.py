"""python write_formats_0_2.py FOLDER: how `files-0.2/formats*.safetensors` were made."""

import sys
from pathlib import Path

import subtile

FORMATS = ["mlx4g64", "mlx3g32-bf16", "mlx8g128-f32", "nvfp4-scaled", "tq2_0-scaled", "f16-scaled"]

path = Path(sys.argv[1]) / "formats.safetensors"
if path.exists():
    sys.exit(f"{path} is a record, and must not change")
tensors = {name: subtile.random((3, 256), name, seed) for seed, name in enumerate(FORMATS)}
subtile.save(path, tensors)
expected = {name: subtile.dequantize(tensor) for name, tensor in tensors.items()}
subtile.save(path.with_stem("formats-expected"), expected)
