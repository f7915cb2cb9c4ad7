"""Times subtile's product beside other GPU libraries, and prints a JSON object a line.

    pip install torch humming-kernels gemlite
    python3 bench/cuda_peers.py build/release/subtile > times.jsonl

Marlin is not on PyPI; its package is that of github.com/IST-DASLab/marlin.
Every peer is timed as `subtile bench` times itself: by replaying a CUDA graph of calls over enough
copies of the weights that none is found in the cache.
"""

import argparse
import copy
import functools
import itertools
import json
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import ggml_peer
import torch

GROUP = 128
ROTATION_BYTES = 512 << 20
RUN_MICROSECONDS = 20_000
# Four bits leave an error of about 0.12 against the dense weights, and a wrong layout one over 1.
LARGEST_ERROR = 0.2

Layer = Callable[[torch.Tensor], torch.Tensor]
Record = dict[str, Any]


def quantize(dense: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Codes in 0..15 around a zero of 8, and a scale for each group."""
    groups = dense.float().reshape(dense.shape[0], -1, GROUP)
    scales = groups.abs().amax(dim=2, keepdim=True) / 7.5
    codes = (groups / scales + 8).round().clamp(0, 15).to(torch.uint8)
    return codes.reshape(dense.shape), scales.squeeze(2).to(dense.dtype)


def cublas(dense: torch.Tensor) -> Iterator[Layer]:
    while True:
        weights = dense.clone()
        yield lambda x, weights=weights: torch.nn.functional.linear(x, weights)  # type: ignore[misc]


def cublas_fp8(dense: torch.Tensor) -> Iterator[Layer]:
    """Its time leaves out quantising x, which is done once for each x."""
    scale = (dense.abs().max() / 448).float()
    one = torch.ones_like(scale)
    quantized = functools.lru_cache(maxsize=1)(lambda x: x.to(torch.float8_e4m3fn))

    def layer() -> Layer:
        weights = (dense / scale).to(torch.float8_e4m3fn).T
        return lambda x: torch._scaled_mm(
            quantized(x), weights, one, scale, out_dtype=x.dtype, use_fast_accum=True
        )

    while True:
        yield layer()


def pytorch_int4(dense: torch.Tensor) -> Iterator[Layer]:
    codes, scales = quantize(dense)
    terms = torch.stack([scales.T, torch.zeros_like(scales.T)], dim=2).contiguous()

    def layer() -> Layer:
        packed = torch._convert_weight_to_int4pack(codes[:, ::2] << 4 | codes[:, 1::2], 8)
        own_terms = terms.clone()
        return lambda x: torch._weight_int4pack_mm(x, packed, GROUP, own_terms)

    while True:
        yield layer()


def humming(dense: torch.Tensor) -> Iterator[Layer]:
    from humming.layer import HummingLayer

    while True:
        config = {"dtype": "int4", "group_size": GROUP}
        layer = HummingLayer(*dense.shape, weight_config=config, torch_dtype=dense.dtype).cuda()
        layer.load_from_unquantized(dense)
        layer.transform()
        yield layer


def gemlite(dense: torch.Tensor) -> Iterator[Layer]:
    from gemlite import DType, GemLiteLinear

    codes, scales = quantize(dense)
    kind = DType.FP16 if dense.dtype == torch.float16 else DType.BF16
    n, k = dense.shape
    layer = GemLiteLinear(4, GROUP, k, n, input_dtype=kind, output_dtype=kind)
    layer.pack(codes, scales.reshape(-1, 1), torch.full_like(scales, 8).reshape(-1, 1), None)
    while True:
        yield copy.deepcopy(layer)


def marlin(dense: torch.Tensor) -> Iterator[Layer]:
    from marlin import Layer as MarlinLayer

    n, k = dense.shape
    linear = torch.nn.Linear(k, n, bias=False, device="meta")
    linear.weight = torch.nn.Parameter(dense, requires_grad=False)
    layer = MarlinLayer(k, n, GROUP).cuda()
    layer.pack(linear, quantize(dense)[1])
    while True:
        yield copy.deepcopy(layer)


PEERS = {
    "cublas": cublas,
    "cublas-fp8": cublas_fp8,
    "pytorch-int4": pytorch_int4,
    "humming": humming,
    "gemlite": gemlite,
    "marlin": marlin,
}


def replay_microseconds(layers: list[Layer], x: torch.Tensor, calls: int, runs: int) -> float:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for layer in itertools.islice(itertools.cycle(layers), calls):
            layer(x)
    ends = [torch.cuda.Event(enable_timing=True) for _ in range(runs + 1)]
    for end in ends:
        graph.replay()
        end.record()
    torch.cuda.synchronize()
    return (
        float(statistics.median(a.elapsed_time(b) for a, b in itertools.pairwise(ends)))
        * 1e3
        / calls
    )


def time_peer(peer: str, n: int, k: int, rows: list[int], input_format: str) -> Iterator[Record]:
    if peer == "pytorch-int4":
        input_format = "bf16"  # It takes nothing else.
    dtype = torch.float16 if input_format == "f16" else torch.bfloat16
    dense = torch.randn(n, k, dtype=dtype, device="cuda") * 0.02
    layer_bytes = int(n * k * {"cublas": 2, "cublas-fp8": 1}.get(peer, 0.5))
    layers = list(itertools.islice(PEERS[peer](dense), -(-ROTATION_BYTES // layer_bytes)))
    for m in rows:
        x = torch.randn(m, k, dtype=dtype, device="cuda")
        expected = (x @ dense.T).float()
        error = float((layers[0](x).float() - expected).norm() / expected.norm())
        if not error < LARGEST_ERROR:
            raise ValueError(f"its result is off by {error:.2f} at M={m}")
        one = replay_microseconds(layers, x, 1, 1)
        calls = max(1, min(int(RUN_MICROSECONDS / one), max(len(layers), 64)))
        time = replay_microseconds(layers, x, calls, 3 if one > RUN_MICROSECONDS / 8 else 7)
        yield {"n": n, "k": k, "m": m, "input_format": input_format, "microseconds": round(time, 2)}


def time_subtile(command: list[str]) -> Iterator[Record]:
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    for record in map(json.loads, output.splitlines()):
        yield {
            key: record[key]
            for key in ("format", "n", "k", "m", "input_format", "microseconds", "kernel")
        }


def main() -> int:
    parser = argparse.ArgumentParser(description=(__doc__ or "").splitlines()[0])
    parser.add_argument("subtile", help="the path of the subtile command")
    parser.add_argument("--shape", default="4096x4096,14336x4096,4096x14336,28672x8192")
    parser.add_argument("--rows", default="1,16,64,128,512,4096")
    parser.add_argument("--input-format", choices=["f16", "bf16"], default="f16")
    parser.add_argument("--format", default="int4g128", help="for subtile and ggml")
    parser.add_argument(
        "--ggml",
        nargs=2,
        metavar=("BASE", "CUDA"),
        type=Path,
        help="libggml-base.so and libggml-cuda.so",
    )
    everything = ["subtile", "subtile-plain", "subtile-fp8", "ggml", *PEERS]
    parser.add_argument("--only", nargs="+", choices=everything)
    options = parser.parse_args()
    libraries = options.only or [name for name in everything if name != "ggml" or options.ggml]
    if "ggml" in libraries and not options.ggml:
        parser.error("timing ggml needs --ggml")

    def records(library: str) -> Iterator[Record]:
        if library.startswith("subtile"):
            command = [
                options.subtile,
                "bench",
                "--json",
                "--device",
                "cuda",
                "--shape",
                options.shape,
            ]
            command += ["--rows", options.rows, "--input-format", options.input_format]
            command += ["--format", options.format]
            command += ["--activations", "fp8"] * library.endswith("fp8")
            yield from time_subtile(command + ["--no-overlap"] * library.endswith("plain"))
            return
        rows = [int(m) for m in options.rows.split(",")]
        for shape in options.shape.split(","):
            n, k = map(int, shape.split("x"))
            if library != "ggml":
                yield from time_peer(library, n, k, rows, options.input_format)
                continue
            for name in options.format.split(","):
                base, cuda = options.ggml
                yield from ggml_peer.time_products(base, cuda, name, (n, k), rows)

    status = 0
    for library in libraries:
        try:
            for record in records(library):
                print(json.dumps({"library": library, **record}), flush=True)
        except Exception as error:  # One library that cannot run must not hide the others.
            print(f"{library} did not run: {error!r}", file=sys.stderr)
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
