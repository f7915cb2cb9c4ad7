"""Times llama.cpp on a card, with the plug-in and with its own CUDA back end, as JSON lines.

    python bench/llama/compare_cuda.py PROGRAMS LIBGGML_SUBTILE LIBGGML_CUDA MODEL.gguf...

PROGRAMS is the folder of llama-bench and llama-batched-bench, built without CUDA. Both sides run
those same programs, and differ only in the back end that GGML_BACKEND_PATH names.
"""

import argparse
import json
import os
import statistics
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any


def used_mebibytes() -> int:
    query = "nvidia-smi -i 0 --query-gpu=memory.used --format=csv,noheader,nounits"
    return int(subprocess.check_output(query.split()))


class Side:
    def __init__(self, programs: Path, back_end: Path, model: Path) -> None:
        self.programs = programs
        self.environment = os.environ | {"GGML_BACKEND_PATH": str(back_end.resolve())}
        self.options = ["-m", str(model), "-ngl", "99", "-fa", "1", "-t", "8"]

    def run(self, program: str, options: str) -> list[dict[str, Any]]:
        command = [str(self.programs / program), *self.options, *options.split()]
        result = subprocess.run(
            command, env=self.environment, capture_output=True, text=True, check=False
        )
        if result.returncode != 0:
            raise SystemExit(f"{' '.join(command)} failed:\n{result.stderr[-2000:]}")
        return [json.loads(line) for line in result.stdout.splitlines() if line.startswith("{")]

    def bench(self, options: str) -> list[float]:
        records = self.run("llama-bench", f"{options} -o jsonl")
        if not all(record["gpu_info"] for record in records):
            raise SystemExit(f"{self.environment['GGML_BACKEND_PATH']} found no card")
        return [statistics.median(record["samples_ts"]) for record in records]

    def measure(self) -> Iterator[tuple[str, float]]:
        self.run("llama-bench", "--list-devices")  # A first start reads its libraries from disk.
        start = time.perf_counter()
        self.bench("-p 0 -n 1 -r 1 --no-warmup")
        yield "Seconds to load and make one token", time.perf_counter() - start

        used = 0
        with ThreadPoolExecutor(1) as pool:
            speeds = pool.submit(self.bench, "-p 512,8192 -n 128 -r 3")
            while wait([speeds], timeout=0.5).not_done:
                used = max(used, used_mebibytes())
        yield from zip(["pp512", "pp8192", "tg128"], speeds.result(), strict=True)
        yield "Peak MiB on the card", used
        yield "tg128 at 8192", self.bench("-p 0 -n 128 -d 8192 -r 3")[0]

        batches = "-c 4096 -npp 64 -ntg 128 -npl 16 --output-format jsonl"
        yield "16 sequences", self.run("llama-batched-bench", batches)[0]["speed_tg"]


def main() -> None:
    parser = argparse.ArgumentParser(description=(__doc__ or "").splitlines()[0])
    for name in ("programs", "subtile", "cuda"):
        parser.add_argument(name, type=Path)
    parser.add_argument("models", nargs="+", type=Path)
    arguments = parser.parse_args()
    for model in arguments.models:
        for name, back_end in (("subtile", arguments.subtile), ("llama.cpp", arguments.cuda)):
            for test, value in Side(arguments.programs, back_end, model).measure():
                record = {"model": model.stem, "back_end": name, "test": test, "value": value}
                print(json.dumps(record), flush=True)


if __name__ == "__main__":
    main()
