"""python write_split_0_2.py FOLDER: how `files-0.2/split/` was made.

The experts' gates differ in format from their ups, and one expert's down from the other's.
"""

import sys
import tempfile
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
config = transformers.MixtralConfig(initializer_range=0.2, **sizes)
formats = {"w1.weight": "q4_0", "w3.weight": "q8_0", "0.w2.weight": "q5_0", "1.w2.weight": "q4_1"}

with tempfile.TemporaryDirectory() as dense, tempfile.TemporaryDirectory() as mixed:
    transformers.MixtralForCausalLM(config).save_pretrained(dense)
    tensors = dict(subtile.load(dense))
    for ending, format in formats.items():
        tensors |= {
            n: subtile.quantize(t, format) for n, t in tensors.items() if n.endswith(ending)
        }
    config.save_pretrained(mixed)
    subtile.save(f"{mixed}/model.safetensors", tensors)
    model = subtile.torch.from_pretrained(mixed)

model.save_pretrained(folder / "model")
with torch.no_grad():
    subtile.save(folder / "expected.npy", model(torch.arange(16)[None]).logits)
