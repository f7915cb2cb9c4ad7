"""Times PyTorch's attention on the shapes of bench_attention, in f16, as its peer.

The flash kernel is FlashAttention-2. cuDNN's uses Hopper's instructions, as FlashAttention-3 does.
"""

import statistics

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

HEADS, KV_HEADS, HEAD_SIZE = 32, 8, 128
COLD_BYTES = 160 << 20
BACKENDS = {"flash": SDPBackend.FLASH_ATTENTION, "cuDNN": SDPBackend.CUDNN_ATTENTION}


def noise(sequences: int, rows: int, heads: int) -> torch.Tensor:
    shape = (sequences, rows, heads, HEAD_SIZE)
    return torch.randn(shape, dtype=torch.float16, device="cuda").transpose(1, 2)


def microseconds(sequences: int, tokens: int, cells: int) -> float:
    """The median time of a call in a CUDA graph, over more caches than L2 holds."""
    q = noise(sequences, tokens, HEADS)
    layers = max(16, COLD_BYTES // (4 * sequences * cells * KV_HEADS * HEAD_SIZE))
    caches = [[noise(sequences, cells, KV_HEADS) for _ in "kv"] for _ in range(layers)]

    def attend() -> None:
        # PyTorch's causal mask starts at the first cell, so a prompt that follows others gets none.
        for k, v in caches:
            scaled_dot_product_attention(q, k, v, is_causal=tokens == cells, enable_gqa=True)

    attend()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        attend()
    times = []
    for _ in range(21):
        start, stop = (
            torch.Event("cuda", enable_timing=True),
            torch.Event("cuda", enable_timing=True),
        )
        start.record()
        graph.replay()
        stop.record()
        stop.synchronize()
        times.append(1e3 * start.elapsed_time(stop) / layers)
    return statistics.median(times)


def main() -> None:
    shapes = [(1, 1, 256), (1, 1, 8448), (16, 1, 256), (16, 1, 2048)]
    shapes += [(1, 512, 512), (1, 512, 8192), (1, 8192, 8192)]
    for name, backend in BACKENDS.items():
        for sequences, tokens, cells in shapes:
            with sdpa_kernel(backend):
                time = microseconds(sequences, tokens, cells)
            print(f"{sequences:2} x {tokens:4} tokens, {cells:5} cells  {name} {time:8.2f} us")


if __name__ == "__main__":
    main()
