"""Times llama.cpp with the plug-in and without it, and prints a table in Markdown.

    python bench/llama/compare.py [--threads N] [--rounds N] MODEL.gguf...

Both sides are the build that scripts/llama makes. They take turns, and a figure is the best of all
rounds, since on a shared machine every disturbance is a delay.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

SCRIPT = Path(__file__).parents[2] / "scripts/llama"
COLUMNS = ["pp512", "tg32", "8 sequences", "Peak MiB"]


def run(is_stock: bool, *arguments: object) -> tuple[list[dict[str, Any]], float]:
    """The JSON lines that a program prints, and the most mebibytes that it had resident."""
    command = [str(SCRIPT), *["--stock"] * is_stock, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        assert process.stdout
        lines = process.stdout.read().decode().splitlines()
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit(f"failed: {' '.join(command)}")
    return [json.loads(line) for line in lines if line.startswith("{")], usage.ru_maxrss / 1024


def measure(is_stock: bool, model: Path, threads: int) -> list[float]:
    shared = ["-m", model, "-t", threads]
    lengths = ["-p", 512, "-n", 32, "-r", 2, "--no-warmup", "-o", "jsonl"]
    (prompt, generation), memory = run(is_stock, "llama-bench", *shared, *lengths)
    lengths = ["-c", 2048, "-npp", 4, "-ntg", 16, "-npl", 8, "--output-format", "jsonl"]
    (batch,), _ = run(is_stock, "llama-batched-bench", *shared, *lengths)
    return [max(prompt["samples_ts"]), max(generation["samples_ts"]), batch["speed_tg"], memory]


def cell(ours: float, stock: float) -> str:
    digits = 1 if stock < 100 else 0
    return f"{ours:,.{digits}f} / {stock:,.{digits}f} = **{ours / stock:.2f}**"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=1)
    arguments = parser.parse_args()
    for program in ("llama-bench", "llama-batched-bench"):  # No compiler may count as memory.
        subprocess.run([SCRIPT, program, "--help"], stdout=subprocess.DEVNULL, check=True)

    print("| Model |", " | ".join(COLUMNS), "|\n|---|" + "--:|" * len(COLUMNS))
    for model in arguments.models:
        rounds = [
            [measure(is_stock, model, arguments.threads) for is_stock in (False, True)]
            for _ in range(arguments.rounds)
        ]
        ours, stock = (map(max, zip(*side, strict=True)) for side in zip(*rounds, strict=True))
        print(f"| {model.stem} |", " | ".join(map(cell, ours, stock)), "|", flush=True)


if __name__ == "__main__":
    main()
