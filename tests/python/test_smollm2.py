"""A real model, judged by the same model with dense weights of the same values."""

import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import gguf
import huggingface_hub
import pytest
import torch
import transformers
from judging import BOUNDS, error_of, values_of

import subtile
import subtile.torch

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
ROOT = Path(__file__).parents[2]
TEXT = (
    "A kettle works by passing a current through a coil of wire under the water. The wire resists "
    "the current and grows hot, and the heat moves into the water above it. As the water warms it "
    "rises, and colder water sinks to take its place, so the whole pot is stirred without a spoon. "
    "When it boils, steam runs down a narrow tube to a strip made of two metals. One of them "
    "expands more than the other, so the strip bends and opens the switch. That is why a kettle "
    "with its lid left open takes so long to turn itself off: the steam escapes into the room."
)


@pytest.fixture(scope="module")
def folder():
    try:
        patterns = ["*.json", "*.safetensors"]
        return huggingface_hub.snapshot_download(
            NAME, allow_patterns=patterns, ignore_patterns="*/*"
        )
    except OSError as error:
        pytest.skip(f"cannot download {NAME}: {type(error).__name__}")


@pytest.fixture
def dense(folder):
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    return model.requires_grad_(False)


@torch.no_grad()
def compare(model, dense, folder):
    """Each layer faces its dense twin on its own input. Then the whole models are compared."""
    errors = []
    for name, layer in model.named_modules():
        if isinstance(layer, subtile.torch.Linear):
            weight = dense.get_submodule(name).weight
            layer.register_forward_hook(
                lambda _, x, y, w=weight: errors.append(error_of(y, x[0].double() @ w.double().T))
            )
    tokens = transformers.AutoTokenizer.from_pretrained(folder)(TEXT, return_tensors="pt").input_ids
    result, expected = model(tokens, labels=tokens), dense(tokens, labels=tokens)
    logits_error = error_of(result.logits, expected.logits)
    perplexity, dense_perplexity = float(result.loss.exp()), float(expected.loss.exp())
    print(f"{len(errors)} layers: worst error {max(errors):.1e}; logits {logits_error:.1e}")
    print(f"perplexity {perplexity:.4f}, dense {dense_perplexity:.4f}")
    assert len(errors) >= 7 * dense.config.num_hidden_layers
    assert all(error <= BOUNDS[torch.float32] for error in [*errors, logits_error])
    assert perplexity == pytest.approx(dense_perplexity, rel=0.005)


def test_int4g64(folder, dense):
    model = subtile.torch.from_pretrained(folder, "int4g64")
    for name, layer in model.named_modules():
        if isinstance(layer, subtile.torch.Linear):
            weight, values = dense.get_submodule(name).weight, values_of(layer.source)
            assert error_of(values, weight) < 0.2
            weight.copy_(values)
    compare(model, dense, folder)


def test_q4_k_m(folder, dense, tmp_path):
    if shutil.which("llama-quantize") is None:
        pytest.skip("needs llama.cpp's llama-quantize on the PATH")
    f16, path = tmp_path / "f16.gguf", tmp_path / "q4_k_m.gguf"
    runpy.run_path(ROOT / "bench/make_model.py")["write_f16"](Path(folder), f16)
    subprocess.run(["llama-quantize", f16, path, "Q4_K_M"], check=True, capture_output=True)

    stored = {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, dense.config.num_hidden_layers)
    for name, weight in dense.named_parameters():
        tensor = stored[names.get_name(name, try_suffixes=(".weight",))]
        values = torch.tensor(gguf.dequantize(tensor.data, tensor.tensor_type))
        if "q_proj" in name or "k_proj" in name:
            pairs = values.unflatten(0, (-1, dense.config.head_dim // 2, 2))
            values = pairs.transpose(1, 2).flatten(0, 2)
        assert error_of(values, weight) < 0.2  # Rows in the wrong order would give about 1.4.
        weight.copy_(values)
    compare(subtile.torch.from_pretrained(folder, checkpoint=path), dense, folder)


@pytest.fixture
def run_example(folder, monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, "--device=cpu", *arguments])
        runpy.run_path(ROOT / "examples" / name, run_name="__main__")
        return capsys.readouterr().out

    return run


def test_generate_example(run_example):
    assert "Paris" in run_example("generate.py", "What is the capital of France?", "--tokens=12")


def test_lora_example(run_example):
    losses = [float(line.split()[-1]) for line in run_example("train_lora.py").splitlines()]
    assert losses[0] > 3
    assert losses[-1] <= 0.1
