"""Times ggml's CUDA product with cold weights, for cuda_peers.py.

One ggml graph multiplies x by each of many copies of the weights. ggml replays it as a CUDA graph,
and its time includes quantising x, as ours does.
"""

import ctypes
import statistics
import time
from collections.abc import Iterator
from ctypes import c_bool, c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import numpy as np

ROTATION_BYTES = 512 << 20
RUN_SECONDS = 0.02
GGML_F32 = 0
MOST_TYPES = 40
# Quantising is slow, so the weights repeat this many rows.
DISTINCT_ROWS = 32

SIGNATURES: dict[str, tuple[Any, ...]] = {
    "ggml_type_name": (c_char_p, c_int),
    "ggml_row_size": (c_size_t, c_int, c_int64),
    "ggml_quantize_chunk": (c_size_t, c_int, c_void_p, c_void_p, *[c_int64] * 3, c_void_p),
    "ggml_free": (None, c_void_p),
    "ggml_new_tensor_2d": (c_void_p, c_void_p, c_int, c_int64, c_int64),
    "ggml_mul_mat": (c_void_p, c_void_p, c_void_p, c_void_p),
    "ggml_new_graph": (c_void_p, c_void_p),
    "ggml_build_forward_expand": (None, c_void_p, c_void_p),
    "ggml_backend_reg_dev_get": (c_void_p, c_void_p, c_size_t),
    "ggml_backend_dev_init": (c_void_p, c_void_p, c_char_p),
    "ggml_backend_free": (None, c_void_p),
    "ggml_backend_alloc_ctx_tensors": (c_void_p, c_void_p, c_void_p),
    "ggml_backend_buffer_free": (None, c_void_p),
    "ggml_backend_tensor_set": (None, c_void_p, c_void_p, c_size_t, c_size_t),
    "ggml_backend_tensor_copy": (None, c_void_p, c_void_p),
    "ggml_backend_graph_compute": (c_int, c_void_p, c_void_p),
}


class InitParams(ctypes.Structure):
    _fields_ = (("mem_size", c_size_t), ("mem_buffer", c_void_p), ("no_alloc", c_bool))


def load(base: Path, cuda: Path) -> tuple[ctypes.CDLL, int]:
    """ggml, and a back end on its first card."""
    ggml = ctypes.CDLL(str(base), ctypes.RTLD_GLOBAL)
    for name, (result, *arguments) in {**SIGNATURES, "ggml_init": (c_void_p, InitParams)}.items():
        getattr(ggml, name).restype = result
        getattr(ggml, name).argtypes = arguments
    registry = ctypes.CDLL(str(cuda)).ggml_backend_cuda_reg
    registry.restype = c_void_p
    return ggml, ggml.ggml_backend_dev_init(ggml.ggml_backend_reg_dev_get(registry(), 0), None)


def upload(ggml: ctypes.CDLL, tensor: int, values: np.ndarray) -> None:
    ggml.ggml_backend_tensor_set(tensor, values.ctypes.data, 0, values.nbytes)


def random_weights(ggml: ctypes.CDLL, kind: int, n: int, k: int) -> np.ndarray:
    dense = np.random.default_rng(0).normal(0, 0.02, (DISTINCT_ROWS, k)).astype(np.float32)
    importance = np.ones(k, np.float32)
    rows = np.empty((DISTINCT_ROWS, ggml.ggml_row_size(kind, k)), np.uint8)
    ggml.ggml_quantize_chunk(
        kind, dense.ctypes.data, rows.ctypes.data, 0, DISTINCT_ROWS, k, importance.ctypes.data
    )
    return np.resize(rows, (n, rows.shape[1]))


def call_seconds(ggml: ctypes.CDLL, backend: int, weights: list[int], k: int, m: int) -> float:
    context = ggml.ggml_init(InitParams(16 << 20, None, True))
    x = ggml.ggml_new_tensor_2d(context, GGML_F32, k, m)
    graph = ggml.ggml_new_graph(context)
    for matrix in weights:
        ggml.ggml_build_forward_expand(graph, ggml.ggml_mul_mat(context, matrix, x))
    buffer = ggml.ggml_backend_alloc_ctx_tensors(context, backend)
    upload(ggml, x, np.random.default_rng(1).standard_normal((m, k), np.float32))
    seconds = []
    for _ in range(8):  # The first three record the CUDA graph.
        start = time.perf_counter()
        if ggml.ggml_backend_graph_compute(backend, graph) != 0:
            raise RuntimeError("ggml could not run the graph")
        seconds.append(time.perf_counter() - start)
    ggml.ggml_backend_buffer_free(buffer)
    ggml.ggml_free(context)
    return statistics.median(seconds[3:]) / len(weights)


def time_products(
    base: Path, cuda: Path, name: str, shape: tuple[int, int], rows: list[int]
) -> Iterator[dict[str, Any]]:
    ggml, backend = load(base, cuda)
    kinds = {ggml.ggml_type_name(kind).decode().lower(): kind for kind in range(MOST_TYPES)}
    if name not in kinds:
        raise ValueError(f"ggml has no type {name}")
    n, k = shape
    values = random_weights(ggml, kinds[name], n, k)
    context = ggml.ggml_init(InitParams(16 << 20, None, True))
    count = min(-(-ROTATION_BYTES // values.nbytes), 128)
    copies = [ggml.ggml_new_tensor_2d(context, kinds[name], k, n) for _ in range(count)]
    buffer = ggml.ggml_backend_alloc_ctx_tensors(context, backend)
    upload(ggml, copies[0], values)
    for copy in copies[1:]:
        ggml.ggml_backend_tensor_copy(copies[0], copy)
    for m in rows:
        # Enough calls that the host's wait for the graph counts for little.
        one = call_seconds(ggml, backend, copies[:1], k, m)
        calls = max(1, min(int(RUN_SECONDS / one), 128))
        seconds = call_seconds(ggml, backend, [copies[i % count] for i in range(calls)], k, m)
        record = {"format": name, "n": n, "k": k, "m": m, "input_format": "f32"}
        yield {**record, "microseconds": round(seconds * 1e6, 2)}
    ggml.ggml_backend_buffer_free(buffer)
    ggml.ggml_free(context)
    ggml.ggml_backend_free(backend)
