"""Shaped, packed 1- to 8-bit tensors on CUDA, OpenCL and the CPU.

    w = subtile.prepare(subtile.load("model.gguf")["blk.0.ffn_up.weight"], device="cpu")
    y = subtile.matmul(x, w)  # x is an array of NumPy, PyTorch, JAX or CuPy, and so is y.

Layers for PyTorch are in `subtile.torch`.
"""

from subtile import _methods  # noqa: F401 (it completes Tensor and Weights)
from subtile._arrays import Array, from_dlpack, to_dlpack
from subtile._convert import ConvertedTensor, convert, mixtures
from subtile._core import Error, Tensor, Weights
from subtile._core import version as __version__
from subtile._files import Model, TensorInfo, load, save
from subtile._machine import devices, formats, set_threads, synchronize, threads
from subtile._products import (
    Explanation,
    explain,
    gather_rows,
    group,
    join,
    matmul,
    moe,
    moe_workspace_bytes,
    prepare,
    prepared_bytes,
    workspace_bytes,
)
from subtile._tensors import copy, dense, dequantize, empty, quantize, random, to, unprepare, view

__all__ = [
    "Array",
    "ConvertedTensor",
    "Error",
    "Explanation",
    "Model",
    "Tensor",
    "TensorInfo",
    "Weights",
    "__version__",
    "convert",
    "copy",
    "dense",
    "dequantize",
    "devices",
    "empty",
    "explain",
    "formats",
    "from_dlpack",
    "gather_rows",
    "group",
    "join",
    "load",
    "matmul",
    "mixtures",
    "moe",
    "moe_workspace_bytes",
    "prepare",
    "prepared_bytes",
    "quantize",
    "random",
    "save",
    "set_threads",
    "synchronize",
    "threads",
    "to",
    "to_dlpack",
    "unprepare",
    "view",
    "workspace_bytes",
]
