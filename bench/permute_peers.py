"""Times the permutations of docs/performance/copies.md in PyTorch on CUDA, or in NumPy.

python bench/permute_peers.py torch|numpy
"""

import importlib
import statistics
import sys
import timeit

GPU_CASES = [
    ((16384, 16384), (1, 0)),
    ((256, 64, 112, 112), (0, 2, 3, 1)),
    ((32, 4096, 32, 64), (0, 2, 1, 3)),
    ((24,) * 6, (5, 4, 3, 2, 1, 0)),
]
CPU_CASES = [((4096, 4096), (1, 0)), ((5000, 3001), (1, 0))]


def report(shape: tuple[int, ...], bits: int, moved: int, permuted: float, plain: float) -> None:
    name = "x".join(map(str, shape))
    rates = f"{moved / permuted / 1e9:8.2f} GB/s, plain {moved / plain / 1e9:8.2f} GB/s"
    print(f"{name:>17} {bits:2} bits {rates}", flush=True)


def time_torch() -> None:
    torch = importlib.import_module("torch")

    def seconds(target: object, source: object) -> float:
        events = [torch.cuda.Event(enable_timing=True) for _ in range(8)]
        for event in events:
            torch.Tensor.copy_(target, source)
            event.record()
        torch.cuda.synchronize()
        return (
            float(statistics.median(map(torch.cuda.Event.elapsed_time, events, events[1:]))) / 1e3
        )

    for shape, order in GPU_CASES:
        for dtype in (torch.uint8, torch.float16, torch.float32):
            source = torch.ones(shape, dtype=dtype, device="cuda")
            target = torch.empty(source.permute(order).shape, dtype=dtype, device="cuda")
            permuted = seconds(target, source.permute(order))
            plain = seconds(target.view(shape), source)
            report(shape, 8 * dtype.itemsize, 2 * source.nbytes, permuted, plain)


def time_numpy() -> None:
    numpy = importlib.import_module("numpy")

    def seconds(target: object, source: object) -> float:
        runs = timeit.repeat(lambda: numpy.copyto(target, source), number=1, repeat=6)
        return statistics.median(runs[1:])

    for shape, order in CPU_CASES:
        for dtype in (numpy.uint8, numpy.float32):
            source = numpy.ones(shape, dtype)
            target = numpy.empty(source.transpose(order).shape, dtype)
            permuted = seconds(target, source.transpose(order))
            plain = seconds(target.reshape(shape), source)
            report(shape, 8 * source.itemsize, 2 * source.nbytes, permuted, plain)


if __name__ == "__main__":
    peers = {"torch": time_torch, "numpy": time_numpy}
    if len(sys.argv) != 2 or sys.argv[1] not in peers:
        sys.exit(__doc__)
    peers[sys.argv[1]]()
