"""How the cost of opening a model, and of refusing a damaged one, grows with its tensors.

    python bench/open_model.py PATH_OF_SUBTILE

Each run of the command opens a model and writes one tiny tensor of it. Times are the processor's,
the least of several runs, less that for a model of one tensor.
"""

import argparse
import json
import os
import struct
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

RUNS = 5
MOST_TENSORS_IN_FILE = 200_000
GGUF_Q4_0 = 2
# Type, shape and bytes of the arrays of one 8 by 32 layer.
DENSE = {"weight": ("F16", [8, 32], 512)}
GPTQ = {
    "qweight": ("I32", [4, 8], 128),
    "qzeros": ("I32", [1, 1], 4),
    "scales": ("F16", [1, 8], 16),
    "g_idx": ("I32", [32], 128),
}


def layer_name(number: int) -> str:
    return f"model.layers.{number // 256}.mlp.experts.{number % 256}.up_proj"


def write_gguf(folder: Path, count: int) -> None:
    header = bytearray(struct.pack("<4sIQQ", b"GGUF", 3, count, 0))
    for number in range(count):
        name = f"{layer_name(number)}.weight".encode()
        header += struct.pack("<Q", len(name)) + name
        header += struct.pack("<IQQIQ", 2, 32, 16, GGUF_Q4_0, 288 * number)
    (folder / "model.gguf").write_bytes(header + bytes(-len(header) % 32 + 288 * count))


def write_arrays(path: Path, layers: range, arrays: dict[str, tuple[str, list[int], int]]) -> None:
    records = {}
    end = 0
    for number in layers:
        for suffix, (dtype, shape, size) in arrays.items():
            record = {"dtype": dtype, "shape": shape, "data_offsets": [end, end + size]}
            records[f"{layer_name(number)}.{suffix}"] = record
            end += size
    header = json.dumps(records, separators=(",", ":")).encode()
    path.write_bytes(struct.pack("<Q", len(header)) + header + bytes(end))


def write_safetensors(folder: Path, count: int) -> None:
    write_arrays(folder / "model.safetensors", range(count), DENSE)


def write_gptq_shards(folder: Path, count: int) -> None:
    weight_map: dict[str, str] = {}
    for first in range(0, count, 1000):
        layers = range(first, min(first + 1000, count))
        file = f"shard{first}.safetensors"
        write_arrays(folder / file, layers, GPTQ)
        weight_map |= {f"{layer_name(n)}.{suffix}": file for n in layers for suffix in GPTQ}
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))
    (folder / "quantize_config.json").write_text('{"bits": 4}')


def measure(
    subtile: str, write: Callable[[Path, int], None], count: int, *, is_cut: bool = False
) -> tuple[float, float]:
    """Milliseconds, and the peak of resident megabytes."""
    with tempfile.TemporaryDirectory() as folder:
        # A child starts with its parent's peak memory, so the files are made elsewhere.
        with ProcessPoolExecutor(1) as pool:
            pool.submit(write, Path(folder), count).result()
        if is_cut:
            (file,) = Path(folder).iterdir()
            os.truncate(file, file.stat().st_size - 1)
        command = [subtile, "convert", folder, f"{folder}/out.npy", "--threads", "1"]
        command += ["--tensor", f"{layer_name(0)}.weight"]
        silence = [(os.POSIX_SPAWN_OPEN, stream, os.devnull, os.O_WRONLY, 0) for stream in (1, 2)]
        costs = []
        for _ in range(RUNS):
            child = os.posix_spawnp(subtile, command, os.environ, file_actions=silence)
            _, status, usage = os.wait4(child, 0)
            if os.waitstatus_to_exitcode(status) != int(is_cut):
                raise SystemExit(f"unexpected status of {' '.join(command)}")
            costs.append((1e3 * (usage.ru_utime + usage.ru_stime), usage.ru_maxrss * 1024 / 1e6))
        return min(costs)


def main() -> None:
    parser = argparse.ArgumentParser(description="Times the opening of large models")
    parser.add_argument("subtile", help="path of the command")
    subtile = parser.parse_args().subtile
    writers = {"GGUF": write_gguf, "safetensors": write_safetensors, "GPTQ": write_gptq_shards}
    for name, write in writers.items():
        start, _ = measure(subtile, write, 1)
        small, _ = measure(subtile, write, 10_000)
        large, memory = measure(subtile, write, 100_000)
        print(
            f"{name}: 10,000 tensors {small - start:.1f} ms, 100,000 {large - start:.1f} ms and "
            f"{memory:.0f} MB, ratio {(large - start) / (small - start):.1f}"
        )
        if write is not write_gptq_shards:
            time, memory = measure(subtile, write, MOST_TENSORS_IN_FILE, is_cut=True)
            print(f"{name}: 200,000 less a byte refused in {time - start:.1f} ms, {memory:.0f} MB")


if __name__ == "__main__":
    main()
