"""Times Transformers' `generate` over packed weights beside dense ones, a JSON object a line.

python bench/decode.py cuda dense int4g128 int4g128+head bitsandbytes torchao
python bench/decode.py cuda dense int4g128 int4g128+head --static
python bench/decode.py cpu dense int4g128 q8_0 --model ibm-granite/granite-3.1-1b-a400m-instruct

`cuda` runs a random model shaped like Llama 3 8B. `+head` packs the output layer too.
`dense+norms` is the dense model with only the fused norms that a packed model gets.
"""

import argparse
import json
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers

import subtile.torch
from subtile.torch import _fusion

LLAMA_8B = {
    "vocab_size": 128256,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_key_value_heads": 8,
    "max_position_embeddings": 8192,
}
PROMPT_TOKENS = 32
# On a text that a model has memorised, such as a licence, a few lost tokens dominate the mean.
TEXT = Path(__file__).with_name("decode_text.txt")
TEXT_TOKENS = 256


def report(**record: object) -> None:
    print(json.dumps(record), flush=True)


def tokens_per_second(generate: Callable[..., torch.Tensor], tokens: int) -> float:
    """The prompt's time is included."""
    start = time.perf_counter()
    generate(min_new_tokens=tokens, max_new_tokens=tokens, do_sample=False, pad_token_id=0).cpu()
    return tokens / (time.perf_counter() - start)


def quantize(model: Any, weights: str) -> None:
    if weights == "torchao":
        from torchao.quantization import Int4WeightOnlyConfig, quantize_

        quantize_(model.model, Int4WeightOnlyConfig(128, int4_packing_format="tile_packed_to_4d"))
    elif weights == "bitsandbytes":
        from bitsandbytes.nn import Linear4bit, Params4bit

        for name, dense in [*model.model.named_modules()]:
            if isinstance(dense, torch.nn.Linear):
                sizes = dense.in_features, dense.out_features
                layer = Linear4bit(*sizes, False, torch.bfloat16, quant_type="nf4", device="meta")
                layer.weight = Params4bit(dense.weight.data, False, quant_type="nf4", module=layer)
                model.model.set_submodule(name, layer.to("cuda"))
    elif weights == "dense+norms":
        _fusion.fuse(model)
    elif weights != "dense":
        format, _, head = weights.partition("+")
        subtile.torch.swap(model, format, skip=() if head else None)


def make_llama(weights: str) -> Callable[..., torch.Tensor]:
    with torch.device("cuda"):
        config = transformers.LlamaConfig(**LLAMA_8B)
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
    quantize(model, weights)
    torch.cuda.empty_cache()
    return partial(model.generate, torch.arange(1, PROMPT_TOKENS + 1, device="cuda")[None])


def run_default(kinds: list[str]) -> None:
    """The host sets this pace, so the kinds take turns, and a slow spell of it hits all alike."""
    generators = {kind: make_llama(kind) for kind in kinds}
    turns = [{k: tokens_per_second(each, 24) for k, each in generators.items()} for _ in range(6)]
    for kind in kinds:
        rate = statistics.median(turn[kind] for turn in turns[1:])
        report(weights=kind, cache="default", tokens_per_second=round(rate, 1))


def time_static(kind: str, building: Any, compiled: Any, timing: Any) -> None:
    try:
        with building:  # Each model starts out dense, and all of them would not fit at once.
            generate = partial(make_llama(kind), cache_implementation="static")
        tokens_per_second(generate, 128)
    finally:  # The others wait for a kind that fails, too.
        compiled.wait()
    with timing:
        rates = sorted(round(tokens_per_second(generate, 128), 1) for _ in range(3))
    report(weights=kind, cache="static", tokens_per_second=rates[1], runs=rates)


def run_static(kinds: list[str]) -> None:
    """Each kind has a process, so that all compile at once. Then they are timed one by one."""
    context = torch.multiprocessing.get_context("spawn")
    shared = context.Semaphore(2), context.Barrier(len(kinds)), context.Lock()
    processes = [context.Process(target=time_static, args=(kind, *shared)) for kind in kinds]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    sys.exit(any(process.exitcode for process in processes))


@torch.no_grad()
def run_real(name: str, kinds: list[str]) -> None:
    """The first kind is the one from which the others' KL divergence is taken."""
    text = transformers.AutoTokenizer.from_pretrained(name)(TEXT.read_text(), return_tensors="pt")
    tokens, first = text.input_ids[:, :TEXT_TOKENS], None
    for kind in kinds:
        settings = None if kind == "dense" else subtile.torch.SubtileConfig(kind)
        model = transformers.AutoModelForCausalLM.from_pretrained(
            name, dtype=torch.float32, quantization_config=settings
        )
        logs = model(tokens).logits[0].log_softmax(-1)
        first = logs if first is None else first
        divergences = (first.exp() * (first - logs)).sum(-1)
        generate = partial(model.generate, tokens[:, :8])
        report(
            weights=kind,
            megabytes=round(model.get_memory_footprint() / 1e6),
            tokens_per_second=round(
                statistics.median(tokens_per_second(generate, 16) for _ in range(3)), 1
            ),
            kl_divergence=round(float(divergences.mean()), 5),
            median_divergence=round(float(divergences.median()), 5),
        )


def main() -> None:
    parser = argparse.ArgumentParser(description="Times `generate` beside dense weights")
    parser.add_argument("device", choices=["cuda", "cpu"])
    parser.add_argument("weights", nargs="+", help="`dense`, a format, `bitsandbytes` or `torchao`")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="for cpu")
    parser.add_argument("--static", action="store_true", help="a static cache, which compiles")
    arguments = parser.parse_args()
    if arguments.device == "cpu":
        run_real(arguments.model, arguments.weights)
    elif not arguments.static:
        run_default(arguments.weights)
    else:
        run_static(arguments.weights)


if __name__ == "__main__":
    main()
