"""The Python blocks, each with the names that its page takes for granted."""

import re
from pathlib import Path

import gguf
import numpy as np
import pytest
from pages import ROOT, blocks_in

torch = pytest.importorskip("torch")


@pytest.fixture
def run(reader, build_dir, monkeypatch):
    reader.needs_plain_build()
    monkeypatch.syspath_prepend(build_dir / "python")
    monkeypatch.chdir(reader.folder)

    def run_block(block_name, /, **names):
        block = blocks_in("python")[block_name]
        exec(compile("\n" * (block.line - 1) + block.text, block.page, "exec"), names)
        return names

    return run_block


def stored(name):
    tensors = {tensor.name: tensor for tensor in gguf.GGUFReader("model.gguf").tensors}
    tensor = tensors[f"blk.0.ffn_{name}.weight"]
    return torch.tensor(gguf.dequantize(tensor.data, tensor.tensor_type))


def assert_close(result, expected, bound=2e-5):
    assert (torch.as_tensor(result) - expected).norm() <= bound * expected.norm()


def test_readme(run, capsys):
    import huggingface_hub

    try:
        huggingface_hub.hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", "config.json")
    except OSError as error:
        pytest.skip(f"cannot download the model: {type(error).__name__}")
    run("README.md#subtile")
    assert re.search("Gravity is .*(force|mass|physics)", capsys.readouterr().out)


def test_package(run):
    names = run("docs/python.md#the-subtile-package")
    assert isinstance(names["y"], np.ndarray)
    assert_close(names["y"], torch.tensor(names["x"]) @ stored("up").T)


def test_layers(run):
    names = run("docs/pytorch.md#layers")
    x, dense, stack, indices = (names[name] for name in ("x", "dense", "stack", "indices"))
    with torch.no_grad():
        assert_close(names["quantised"](x), dense(x), bound=0.15)
        assert_close(names["loaded"](x), x @ stored("up").T)
    assert_close(names["y"], torch.einsum("mk,mtnk->mtn", x, stack[indices]), bound=0.02)


@pytest.mark.filterwarnings("ignore:.*are now q8_0")
def test_transformers(run, reader, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tests/python")
    from test_gguf import write_gguf
    from tiny_models import TOKENS, assert_same_logits, formats_of, make_model

    dense = make_model()
    write_gguf(dense, "model-q4_k_m.gguf", "llama")
    dense.save_pretrained("dense")
    reader.run("subtile", "convert", "dense", "quantised-model/", "--format", "int3g32")

    prompt = TOKENS.to("cuda" if torch.cuda.is_available() else "cpu")
    names = run("docs/transformers.md#quantising-as-a-model-loads", name="dense", prompt=prompt)
    assert_same_logits(names["model"], names["again"])
    names |= run("docs/transformers.md#opening-a-quantised-model", name="dense")
    names |= run("docs/transformers.md#training-with-peft", model=names["model"], prompt=prompt)
    assert Path("adapter/adapter_model.safetensors").is_file()
    expected = {"again": "int4g128", "packed": "int3g32", "alone": "q8_0", "with_config": "q8_0"}
    assert {name: {*formats_of(names[name]).values()} for name in expected} == {
        name: {format} for name, format in expected.items()
    }
    formats = run("docs/transformers.md#packing-a-model-in-place", name="dense")["formats"]
    assert formats == formats_of(names["again"])


def test_several_devices(run, tmp_path):
    import subtile.torch

    torch.distributed.init_process_group(
        "gloo", init_method=(tmp_path / "store").as_uri(), rank=0, world_size=1
    )
    try:
        x = torch.randn(3, 576)
        y = run("docs/pytorch.md#several-devices", subtile=subtile, torch=torch, x=x, device="cpu")[
            "y"
        ]
    finally:
        torch.distributed.destroy_process_group()
    assert_close(y, torch.nn.functional.silu(x @ stored("up").T) @ stored("down").T)
