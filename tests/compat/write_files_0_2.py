"""python write_files_0_2.py FOLDER: how `files-0.2/` was made."""

import sys
from pathlib import Path

import torch
import transformers

import subtile
import subtile.torch

folder = Path(sys.argv[1])
folder.mkdir()
torch.manual_seed(0)
sizes = {"vocab_size": 16, "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1}
sizes |= {"num_attention_heads": 2, "num_key_value_heads": 1, "num_local_experts": 2}
config = transformers.MixtralConfig(tie_word_embeddings=True, initializer_range=0.2, **sizes)
model = transformers.MixtralForCausalLM(config).eval()
subtile.torch.swap(model, "uint3g32", embeddings=True)
model.save_pretrained(folder / "model")

modules = torch.nn.Sequential(torch.nn.Embedding(16, 32), torch.nn.Linear(32, 8))
subtile.torch.swap(modules, "q4_0", embeddings=True)
torch.save(modules, folder / "modules.pt")
torch.save(modules.state_dict(), folder / "state.pt")

with torch.no_grad():
    tokens = torch.arange(16)[None]
    expected = {"model": model(tokens).logits, "modules": modules(tokens)}
subtile.save(folder / "expected.safetensors", expected)
