"""Plots time against M from the lines that cuda_peers.py prints, for one shape.

python3 bench/plot.py times.jsonl 14336x4096 plot.svg --read 3.0e12 --compute 8.0e14
"""

import argparse
import json
from pathlib import Path

import matplotlib.pyplot as plt

NAMES = {
    "subtile": "subtile",
    "subtile-plain": "subtile, without overlap",
    "humming": "Humming",
    "gemlite": "GemLite",
    "marlin": "Marlin",
    "pytorch-int4": "PyTorch int4",
    "cublas": "cuBLAS, dense f16",
}
BYTES_OF_WEIGHT = 4.125 / 8


def main() -> None:
    parser = argparse.ArgumentParser(description=(__doc__ or "").splitlines()[0])
    parser.add_argument("times", type=Path)
    parser.add_argument("shape", help="NxK")
    parser.add_argument("output", type=Path)
    parser.add_argument("--read", type=float, required=True, help="the limit in bytes a second")
    parser.add_argument("--compute", type=float, required=True, help="the limit in FLOP/s")
    options = parser.parse_args()
    n, k = map(int, options.shape.split("x"))
    records = map(json.loads, options.times.read_text().splitlines())
    chosen = sorted(
        (r["m"], r["microseconds"], r["library"]) for r in records if (r["n"], r["k"]) == (n, k)
    )

    plt.rcParams["svg.fonttype"] = "none"
    figure, axes = plt.subplots(figsize=(7, 4), layout="constrained")
    for library, name in NAMES.items():
        points = [(m, time) for m, time, whose in chosen if whose == library]
        if points:
            width = 2.5 if library == "subtile" else 1
            axes.plot(*zip(*points, strict=True), marker=".", label=name, linewidth=width)
    rows = [2 ** (step / 4) for step in range(4 * (chosen[-1][0].bit_length() - 1) + 1)]
    limit = [
        1e6 * n * k * max(BYTES_OF_WEIGHT / options.read, 2 * m / options.compute) for m in rows
    ]
    axes.plot(rows, limit, "k--", linewidth=1, label="the card's limit")
    axes.set(xscale="log", yscale="log", xlabel="M, the rows of x", ylabel="microseconds")
    axes.set_title(f"4-bit weights of {n} by {k}")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter("{x:g}")
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(options.output, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
