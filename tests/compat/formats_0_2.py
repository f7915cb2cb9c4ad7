"""The formats that version 0.2 was the first to save still open, with the same values."""

from pathlib import Path

import numpy as np
from expected import assert_decoded, assert_near, read_floats

import subtile

FILES = Path(__file__).with_name("files-0.2")

model = subtile.load(FILES / "formats.safetensors")
expected = read_floats(FILES / "formats-expected.safetensors")
assert set(model) == set(expected) and len(expected) == 6
x = np.random.default_rng(0).standard_normal((2, 256), np.float32)
for name, values in expected.items():
    assert model[name].format == name
    assert_decoded(np.asarray(subtile.dequantize(model[name])), values, name)
    y = subtile.matmul(x, subtile.prepare(model[name], "cpu"))
    assert_near(y, x.astype(np.float64) @ values.T)
