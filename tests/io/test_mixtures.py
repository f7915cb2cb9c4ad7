"""The type that each tensor gets under llama-quantize's mixtures."""

import re
import shutil
import subprocess

import gguf
import numpy as np
import pytest
from gguf_models import write_imatrix, write_model

MIXTURES = "q2_k q2_k_s q3_k_s q3_k_m q3_k_l q4_k_s q4_k_m q5_k_s q5_k_m q6_k q4_0 q4_1 q5_0 q5_1"
MIXTURES = [*MIXTURES.split(), "q8_0", "iq4_nl", "iq4_xs", "mxfp4_moe"]
MODELS = {
    "dense": {"blocks": 18},
    "grouped": {"blocks": 9, "group": 4, "tied": True},
    "odd rows": {"blocks": 8, "columns": 192, "tied": True},
    "rows of no blocks": {"blocks": 2, "columns": 48},
    "70B": {"blocks": 80, "group": 8},
    "eight experts": {"blocks": 8, "experts": 8},
    "many experts": {"architecture": "qwen3moe", "blocks": 9, "experts": 16, "group": 8},
    "falcon": {"architecture": "falcon", "blocks": 17},
}


@pytest.fixture
def types(subtile, tmp_path):
    def plan(model, name, *options):
        call = ["convert", model, tmp_path / "out.gguf", "--dry-run", "--format", name, *options]
        return {record["name"]: record["format"] for record in subtile.records(*call)}

    return plan


def imatrix_for(model):
    tensors = {each.name: each.data.shape for each in gguf.GGUFReader(model).tensors}
    shapes = {name: (*s[:-2], s[-1]) for name, s in tensors.items() if len(s) > 1 and "blk" in name}
    entries = {name: np.ones(shape) for name, shape in shapes.items()}
    return write_imatrix(model.with_name("imatrix.gguf"), entries)


def test_q4_k_m_favours_the_output_and_some_blocks(subtile, tmp_path):
    model, output = write_model(tmp_path / "a.gguf", tied=True), tmp_path / "b.gguf"
    subtile.text("convert", model, output, "--format", "Q4_K_M")
    reader = gguf.GGUFReader(output)
    assert reader.fields["general.file_type"].contents() == gguf.LlamaFileType.MOSTLY_Q4_K_M
    blocks = (0, 1, 4, 7, 10, 13, 14, 15)
    favoured = {f"blk.{n}.{role}.weight" for n in blocks for role in ("attn_v", "ffn_down")}
    for tensor in reader.tensors:
        expected = "Q6_K" if tensor.name in {*favoured, "token_embd.weight"} else "Q4_K"
        assert tensor.tensor_type.name == ("F32" if "norm" in tensor.name else expected)


@pytest.mark.parametrize(
    ("options", "output", "others"),
    [
        (["q4_0"], "q8_0", "q4_0"),
        (["q4_0", "--pure"], "q4_0", "q4_0"),
        (["q4_k"], "q5_0", "q5_0"),
        (["q5_k_s"], "q8_0", "q5_1"),
        (["q3_k_s"], "q8_0", "q4_0"),
        (["iq4_xs"], "q8_0", "iq4_nl"),
    ],
)
def test_rows_of_192_get_blocks_of_32(types, tmp_path, options, output, others):
    found = types(write_model(tmp_path / "a.gguf", blocks=1, columns=192), *options)
    assert found.pop("output.weight") == output
    assert found.pop("blk.0.attn_norm.weight") == "f32"
    assert set(found.values()) == {others}


def test_a_dry_run_gives_the_sizes_and_writes_nothing(subtile, tmp_path):
    model = write_model(tmp_path / "a.gguf", blocks=2)
    call = ["convert", model, tmp_path / "b.gguf", "--format", "q3_k_m"]
    planned = subtile.records(*call, "--dry-run")
    assert "No such file" in subtile.error("convert", model, tmp_path / "no/b.gguf", "--dry-run")
    assert list(tmp_path.iterdir()) == [model]
    subtile.text(*call)
    written = gguf.GGUFReader(tmp_path / "b.gguf").tensors
    assert [record["bytes"] for record in planned] == [tensor.n_bytes for tensor in written]


def test_only_a_gguf_model_gives_a_file_for_llama_cpp(subtile, tmp_path):
    model, source = write_model(tmp_path / "a.gguf", blocks=1), tmp_path / "a.safetensors"
    subtile.text("convert", model, source)
    call = ["convert", source, tmp_path / "b.gguf", "--format"]
    assert "convert_hf_to_gguf.py" in subtile.error(*call, "q4_k_m")
    assert "q4_k_m" in subtile.error(*call, "q4_km")
    result = subtile.run(*call, "q8_0")
    assert result.returncode == 0
    assert "llama.cpp cannot run" in result.stderr
    assert "convert_hf_to_gguf.py" in result.stderr
    assert subtile.run("convert", model, tmp_path / "c.gguf", "--format", "q8_0").stderr == ""


@pytest.mark.skipif(shutil.which("llama-quantize") is None, reason="no llama-quantize on the PATH")
@pytest.mark.parametrize("kind", MODELS)
def test_every_type_is_llama_quantizes(types, tmp_path, kind):
    model = write_model(tmp_path / "a.gguf", **MODELS[kind])
    calibrated = ["--imatrix", imatrix_for(model)]
    cases = [(name, calibrated) for name in MIXTURES]
    cases += [(name, []) for name in ("q4_0", "q5_0", "iq4_nl", "iq4_xs")]
    for name, options in cases:
        command = ["llama-quantize", "--dry-run", *options, model, name]
        log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
        rows = re.findall(r"^\[ *\d+/ *\d+\] +(\S+) .*?(?:\((\w+)\))?$", log, re.MULTILINE)
        expected = {tensor: (kind or "f32").lower() for tensor, kind in rows}
        assert types(model, name, *options) == expected, name
