"""Plots KL divergence against bits a weight, from the folder that quantize_model.py fills.

python bench/plot_divergence.py FOLDER plot.svg
"""

import argparse
import math
from pathlib import Path

import matplotlib.pyplot as plt
from quantize_model import figure

import subtile

SERIES = [
    ("llama-", "-imatrix", "llama-quantize --imatrix", "s", "#8a8a8a"),
    ("calibrated-", "", "subtile.calibrate", "o", "#1f6fb2"),
]


def bits_of(path: Path) -> float:
    tensors = subtile.load(path).tensors
    return 8 * sum(each.bytes for each in tensors) / sum(math.prod(each.shape) for each in tensors)


def main() -> None:
    parser = argparse.ArgumentParser(description=(__doc__ or "").splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("output", type=Path)
    options = parser.parse_args()
    plt.rcParams["svg.fonttype"] = "none"
    plot, axes = plt.subplots(figsize=(7, 4), layout="constrained")
    for prefix, suffix, label, marker, color in SERIES:
        points = {
            path.stem.removeprefix(prefix).removesuffix(suffix): (
                bits_of(path),
                figure(path.with_suffix(".kld.log"), "Mean +KLD"),
            )
            for path in options.folder.glob(f"{prefix}*{suffix}.gguf")
        }
        axes.scatter(*zip(*points.values(), strict=True), marker=marker, color=color, label=label)
        for name, point in points.items():
            axes.annotate(name, point, (7, -3), textcoords="offset points", color=color)
    axes.set(xlabel="bits a weight, over the whole file", ylabel="mean KL divergence, nats")
    axes.margins(0.15)
    axes.set_ylim(bottom=0)
    axes.grid(alpha=0.3)
    axes.legend()
    plot.savefig(options.output, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
