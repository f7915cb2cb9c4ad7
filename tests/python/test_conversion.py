"""`subtile.convert`, and its hooks."""

import numpy as np
import pytest
from gguf_models import write_model

import subtile


def test_a_quantizer_takes_the_place_of_quantize(tmp_path):
    model, steps = write_model(tmp_path / "a.gguf", blocks=8), []

    def quantizer(name, source, form):
        return subtile.random(source.shape, form, seed=len(name))

    options = {"quantizer": quantizer, "progress": lambda *step: steps.append(step)}
    written = subtile.convert(model, tmp_path / "b.gguf", "Q4_0", **options)
    assert steps == [(tensor, done + 1, len(written)) for done, tensor in enumerate(written)]
    name = "blk.0.ffn_down.weight"
    stored = subtile.load(tmp_path / "b.gguf")[name]
    assert stored.format == "q4_1"  # As under an importance matrix.
    expected = subtile.dequantize(quantizer(name, stored, "q4_1"))
    assert np.array_equal(subtile.dequantize(stored), expected)


def test_a_quantizers_failure_leaves_nothing(tmp_path):
    model = write_model(tmp_path / "a.gguf", blocks=1)
    with pytest.raises(subtile.Error, match=r"token_embd.*gave f32 \[4, 256\], not q8_0"):
        subtile.convert(model, tmp_path / "b.gguf", "q8_0", quantizer=lambda _, source, __: source)
    with pytest.raises(ZeroDivisionError):
        subtile.convert(model, tmp_path / "b.gguf", "q8_0", quantizer=lambda *_: 1 / 0)
    assert list(tmp_path.iterdir()) == [model]
