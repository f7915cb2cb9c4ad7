"""Times `subtile.calibrate` on one block of Llama-3-8B's shape, with random weights and tokens.

python bench/calibrate_block.py [--device cuda] [--format q4_k] [--tokens 32768]
"""

import argparse
import resource
import tempfile
import time
from pathlib import Path

import torch
import transformers

import subtile
from subtile.calibrate._blockwise import BlockwiseModel
from subtile.calibrate._covariance import Recorder
from subtile.calibrate._quantize import Quantizer
from subtile.torch._gguf import open_checkpoint

VOCABULARY = 1024


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=(__doc__ or "").splitlines()[0])
    parser.add_argument("--device", type=torch.device, default="cuda")
    parser.add_argument("--format", default="q4_k")
    parser.add_argument("--tokens", type=int, default=32768)
    parser.add_argument("--width", type=int, default=4096)
    options = parser.parse_args()
    torch.backends.cuda.matmul.fp32_precision = "tf32"
    config = transformers.LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=options.width,
        intermediate_size=options.width * 7 // 2,
        num_key_value_heads=8,
        num_hidden_layers=1,
    )

    def report(step: str, start: float) -> None:
        if options.device.type == "cuda":
            torch.cuda.synchronize()
        print(f"{step}: {time.perf_counter() - start:.2f} s", flush=True)

    with tempfile.TemporaryDirectory() as folder:
        with options.device:
            dense = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
        dense.save_pretrained(folder)
        del dense
        checkpoint = open_checkpoint(folder)
        model = BlockwiseModel(checkpoint, config, options.device)
        formats = dict.fromkeys(checkpoint.model, options.format)
        quantizer = Quantizer(checkpoint.model, formats, Path(folder))
        batches = model.start([*torch.randint(VOCABULARY, (options.tokens // 512, 512)).split(4)])

        start = time.perf_counter()
        with model.loaded(model.names[0]) as parameters:
            with Recorder(parameters) as recorder:
                model.advance(0, batches)
            report("loading, running and summing", start)
            for name, moments in recorder.moments.items():
                before = time.perf_counter()
                quantizer.add(name, recorder.matrices[name], moments)
                report(name, before)
        report(f"the block, with {subtile.threads()} threads", start)
    print(f"host: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9:.1f} GB")
    if options.device.type == "cuda":
        print(f"card: {torch.cuda.max_memory_allocated() / 1e9:.1f} GB")


if __name__ == "__main__":
    main()
