"""What version 0.2 of `subtile.torch` stored still opens, and computes what it did."""

from pathlib import Path

import torch
import transformers

import subtile
import subtile.torch

FILES = Path(__file__).with_name("files-0.2")
TOKENS = torch.arange(16)[None]
EXPECTED = dict(subtile.load(FILES / "expected.safetensors"))
EXPECTED["split/model"] = subtile.load(FILES / "split/expected.npy").only_tensor()


def check(result, name):
    expected = torch.from_dlpack(EXPECTED[name])
    assert (result - expected).norm() <= 2e-5 * expected.norm(), name


for load in (transformers.AutoModelForCausalLM.from_pretrained, subtile.torch.from_pretrained):
    for name in ("model", "split/model"):
        check(load(FILES / name)(TOKENS).logits, name)
check(torch.load(FILES / "modules.pt", weights_only=False)(TOKENS), "modules")
blank = torch.nn.Sequential(torch.nn.Embedding(16, 32), torch.nn.Linear(32, 8))
subtile.torch.swap(blank, "q8_0", embeddings=True)
blank.load_state_dict(torch.load(FILES / "state.pt"))
check(blank(TOKENS), "modules")
