"""Transformers, with compressed-tensors, loads what `convert` writes, and gets the same model.

A few architectures run by default, and all causal ones with `SUBTILE_TEST_ALL=1`.
"""

import os
import shutil
from functools import partial

import layers
import numpy as np
import pytest
import torch
from any_model import logits, make_small
from gguf_models import write_model
from judging import error_of
from numpy.testing import assert_allclose
from raw_files import normal, safetensors_bytes
from safetensors.torch import load_file, save_file
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

import subtile

# An embedding and tied output layers of unusual names, and experts and a router that are renamed.
FEW = ["ctrl", "biogpt", "phimoe"]
KINDS = sorted(MODEL_FOR_CAUSAL_LM_MAPPING_NAMES) if os.environ.get("SUBTILE_TEST_ALL") else FEW


def assert_transformers_agrees(kind, form, folder, dtype=torch.float32):
    pytest.importorskip("bitsandbytes" if form == "nf4" else "compressed_tensors")
    dense = make_small(kind)
    dense.save_pretrained(folder / "dense")
    written = subtile.convert(folder / "dense", folder / "packed", form)
    twin = shutil.copytree(folder / "dense", folder / "twin")
    arrays, packed = load_file(twin / "model.safetensors"), subtile.load(folder / "packed")
    for tensor in written:
        if tensor.format != tensor.source_format:
            arrays[tensor.name] = torch.from_dlpack(subtile.dequantize(packed[tensor.name]))
    save_file(arrays, twin / "model.safetensors", {"format": "pt"})

    load = partial(type(dense).from_pretrained, dtype=dtype)
    model, report = load(folder / "packed", output_loading_info=True)
    assert not report["missing_keys"]
    assert error_of(logits(model), logits(load(twin))) < 1e-4
    return written


@pytest.mark.parametrize("kind", KINDS)
def test_transformers_loads_the_folder(tmp_path, kind):
    try:
        written = assert_transformers_agrees(kind, "int4g32-f32", tmp_path)
    except subtile.Error as refusal:
        if kind in FEW or "Transformers" not in str(refusal):
            raise
        pytest.skip(str(refusal))
    assert any(tensor.error for tensor in written) or kind not in FEW


@pytest.mark.parametrize(("form", "of_experts"), [("fp8", "fp8"), ("nf4", "f32")])
def test_experts_are_packed_only_as_transformers_reads_them(tmp_path, form, of_experts):
    written = assert_transformers_agrees("mixtral", form, tmp_path)
    assert {each.format for each in written if ".experts." in each.name} == {of_experts}


def test_mxfp4_experts_are_read_too(tmp_path):
    written = assert_transformers_agrees("mixtral", "mxfp4", tmp_path, torch.bfloat16)
    assert all(each.error for each in written if ".experts." in each.name)


@pytest.mark.parametrize(
    ("kind", "form", "cause"),
    [
        ("gpt2", "fp8", "a 'gpt2' model"),
        ("falcon", "int4g32", "a 'falcon' model"),
        ("mixtral", "uint4g32", "takes experts only as symmetric integers"),
        ("mixtral", "int4g128", "groups fit its 64 columns"),
    ],
)
def test_a_model_that_transformers_cannot_unpack_is_refused(tmp_path, kind, form, cause):
    make_small(kind).save_pretrained(tmp_path / "dense")
    with pytest.raises(subtile.Error, match=cause):
        subtile.convert(tmp_path / "dense", tmp_path / "packed", form)


def write_folder(folder, arrays, settings, model_type="llama"):
    folder.mkdir()
    (folder / "model.safetensors").write_bytes(safetensors_bytes(arrays))
    layers.write_config(folder, settings, model_type)
    return folder


@pytest.mark.parametrize("output", ["out/", "out.safetensors"])
def test_awqs_activation_scales_go_into_the_next_layer(tmp_path, output):
    layer, scales = layers.awq(), np.exp(normal(128))
    arrays = layer.named_arrays("h.0.mlp.c_proj") | layer.named_arrays("h.1.mlp.c_proj")
    arrays |= {"h.0.mlp.act.scales": scales, "h.1.mlp.act.scales": np.ones_like(scales)}
    source = write_folder(tmp_path / "source", arrays, layer.config, "starcoder2")
    divided, untouched = subtile.convert(source, f"{tmp_path}/{output}")
    assert 0 < divided.error < 2**-24
    assert "act.scales" in divided.note
    assert untouched.error == 0
    model = subtile.load(tmp_path / output)
    assert [each.is_quantized for each in model.values()].count(True) == 1
    assert_allclose(np.asarray(model[divided.name]), layer.values / scales, rtol=2**-23)


def test_what_transformers_could_not_load_is_refused(tmp_path):
    gptq, experts = layers.gptq(), layers.EVERY_KIND["mxfp4-transformers"]
    conv1d = write_folder(tmp_path / "a", gptq.named_arrays("h.0.mlp.c_fc"), gptq.config, "gpt2")
    arrays = experts.named_arrays("model.layers.0.mlp.experts.down_proj")
    gpt_oss = write_folder(tmp_path / "b", arrays, {"quant_method": "mxfp4"}, "gpt_oss")
    dense = write_folder(tmp_path / "c", {"a.weight": normal(2, 32), "b": normal(2)}, None)
    for source, options, cause in (
        (conv1d, {}, "'h.0.mlp.c_fc.weight' under another name or in another order"),
        (gpt_oss, {}, "experts.down_proj.weight' under another name"),
        (dense, {"tensors": ["a.weight"]}, "holds the whole model"),
        (write_model(tmp_path / "d.gguf", blocks=1), {}, "cannot become a folder"),
    ):
        with pytest.raises(subtile.Error, match=cause):
            subtile.convert(source, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()
