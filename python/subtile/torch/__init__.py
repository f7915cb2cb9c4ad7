"""PyTorch layers over packed weights, and the swap that puts them into a model.

Importing this sends subtile's host work to PyTorch's own threads, so `torch.set_num_threads`
governs both.
"""

import os

import torch

from subtile import _core
from subtile.torch._layers import Experts, Linear
from subtile.torch._parallel import ColumnParallelLinear, RowParallelLinear
from subtile.torch._swap import from_pretrained, swap

__all__ = [
    "ColumnParallelLinear",
    "Experts",
    "Linear",
    "RowParallelLinear",
    "from_pretrained",
    "swap",
]

_core.use_openmp_of(os.fsencode(torch._C.__file__))
