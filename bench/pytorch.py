"""Times subtile.torch beside PyTorch's own dense layers, and prints a JSON object a line.

python bench/pytorch.py graph     # A Llama-8B-shaped decoding step under a CUDA graph.
python bench/pytorch.py eager     # The host's time for one small call, on each device.
"""

import argparse
import copy
import functools
import json
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

import subtile
import subtile.torch

HIDDEN, INNER, VOCABULARY = 4096, 14336, 128256
BLOCKS, HEADS, KEY_HEADS, HEAD = 32, 32, 8, 128
CONTEXT = 512
# q, k and v are one layer, as are gate and up, on both sides.
SHAPES = {
    "qkv": ((HEADS + 2 * KEY_HEADS) * HEAD, HIDDEN),
    "out": (HIDDEN, HIDDEN),
    "gate_up": (2 * INNER, HIDDEN),
    "down": (HIDDEN, INNER),
    "head": (VOCABULARY, HIDDEN),
}
BF16_BOUND = 1e-2

Layers = dict[str, Any]


def report(**record: object) -> None:
    print(json.dumps(record), flush=True)


def normal(*shape: int) -> torch.Tensor:
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16)


def layer_pair(n: int, k: int, format: str) -> tuple[torch.nn.Linear, subtile.torch.Linear]:
    """A dense and a packed layer of the same values, which are seen to agree."""
    packed = subtile.torch.Linear(normal(n, k) * k**-0.5, format=format)
    values = torch.from_dlpack(subtile.dequantize(packed.weights))
    for rows in (1, 16):
        x = normal(rows, k)
        expected = x.float() @ values.T
        error = float(torch.dist(packed(x).float(), expected) / expected.norm())
        if not error <= BF16_BOUND:
            raise SystemExit(f"a {n}x{k} layer has an error of {error}")
    dense = torch.nn.Linear(k, n, bias=False, device="meta")
    dense.weight = torch.nn.Parameter(values.bfloat16())
    return dense, packed


class Llama:
    """Each block's weights have memory of their own, so none is found in the cache."""

    def __init__(self, layers: Layers) -> None:
        self.head = layers.pop("head")
        self.blocks = [copy.deepcopy(layers) for _ in range(BLOCKS)]
        self.linears = [layer for block in self.blocks for layer in block.values()] + [self.head]
        self.gain = normal(HIDDEN)
        angles = (CONTEXT - 1) * 5e5 ** -(torch.arange(0, HEAD, 2, device="cuda") / HEAD)
        self.cos = torch.cat([angles.cos(), angles.cos()]).bfloat16()
        self.sin = torch.cat([-angles.sin(), angles.sin()]).bfloat16()

    def bytes(self) -> int:
        is_packed = isinstance(self.head, subtile.torch.Linear)
        return sum(each.weights.bytes if is_packed else each.weight.nbytes for each in self.linears)

    def multiply(self, inputs: dict[int, torch.Tensor]) -> None:
        for layer in self.linears:
            layer(inputs[layer.in_features])

    def norm(self, x: torch.Tensor) -> torch.Tensor:
        return functional.rms_norm(x, (HIDDEN,), self.gain)

    def attend(self, qkv: torch.Tensor, cache: torch.Tensor) -> torch.Tensor:
        heads = qkv.view(len(qkv), -1, HEAD)
        turned = heads[:, : HEADS + KEY_HEADS]
        turned = torch.addcmul(turned * self.cos, turned.roll(HEAD // 2, -1), self.sin)
        cache[0, :, :, -1] = turned[:, HEADS:]
        cache[1, :, :, -1] = heads[:, HEADS + KEY_HEADS :]
        mixed = functional.scaled_dot_product_attention(
            turned[:, :HEADS, None], cache[0], cache[1], enable_gqa=True
        )
        return mixed.reshape(-1, HIDDEN)

    def step(self, tokens: torch.Tensor, table: torch.Tensor, caches: torch.Tensor) -> None:
        x = table[tokens]
        for block, cache in zip(self.blocks, caches, strict=True):
            x = x + block["out"](self.attend(block["qkv"](self.norm(x)), cache))
            gate, up = block["gate_up"](self.norm(x)).chunk(2, -1)
            x = x + block["down"](functional.silu(gate) * up)
        tokens.copy_(self.head(self.norm(x)).argmax(-1))


def seconds(work: Callable[[], object], calls: int = 1) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        work()
    return (time.perf_counter() - start) / calls


def replay_seconds(work: Callable[[], object]) -> float:
    work()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        work()

    def replay() -> None:
        for _ in range(5):
            graph.replay()
        torch.cuda.synchronize()

    return statistics.median(seconds(replay) for _ in range(5)) / 5


def bench_graph(format: str) -> None:
    pairs = {name: layer_pair(n, k, format) for name, (n, k) in SHAPES.items()}
    models = {
        kind: Llama({name: pair[side] for name, pair in pairs.items()})
        for side, kind in enumerate(["bf16", format])
    }
    table = normal(VOCABULARY, HIDDEN)
    for batch in (1, 16):
        inputs = {k: normal(batch, k) for k in (HIDDEN, INNER)}
        tokens = torch.arange(batch, device="cuda")
        caches = normal(BLOCKS, 2, batch, KEY_HEADS, CONTEXT, HEAD)
        for kind, model in models.items():
            linear = replay_seconds(functools.partial(model.multiply, inputs))
            step = replay_seconds(functools.partial(model.step, tokens, table, caches))
            report(
                weights=kind,
                batch=batch,
                linear_bytes=model.bytes(),
                linear_milliseconds=round(linear * 1e3, 3),
                step_milliseconds=round(step * 1e3, 3),
                tokens_per_second=round(batch / step),
            )


def bench_eager(format: str) -> None:
    """The layers are so small that the device never holds up the host."""
    cases = [("cpu", torch.float32, 16, 128)]
    if torch.cuda.is_available():
        cases += [("cuda", torch.bfloat16, 256, 256), ("cuda", torch.bfloat16, 1024, 4096)]
    for device, dtype, n, k in cases:
        dense = torch.nn.Linear(k, n, bias=False, device=device, dtype=dtype)
        packed = subtile.torch.Linear(dense.weight, format=format)
        x = torch.randn(1, k, device=device, dtype=dtype)
        calls: dict[str, Callable[[], object]] = {
            "functional.linear": functools.partial(functional.linear, x, dense.weight),
            "nn.Linear": functools.partial(dense, x),
            "subtile.torch.Linear": functools.partial(packed, x),
        }
        times: dict[str, list[float]] = {name: [] for name in calls}
        for _ in range(25):
            for name, call in calls.items():
                times[name].append(seconds(call, 200))
                subtile.synchronize(device)
        medians = {name: round(statistics.median(each) * 1e6, 2) for name, each in times.items()}
        report(device=device, n=n, k=k, microseconds=medians)


def main() -> None:
    benchmarks = {"graph": bench_graph, "eager": bench_eager}
    parser = argparse.ArgumentParser(description="Times subtile.torch beside dense PyTorch")
    parser.add_argument("benchmarks", nargs="+", choices=benchmarks)
    parser.add_argument("--format", default="int4g128")
    arguments = parser.parse_args()
    with torch.no_grad():
        for name in arguments.benchmarks:
            benchmarks[name](arguments.format)


if __name__ == "__main__":
    main()
