"""PyTorch layers over packed weights, and the ways to put them into a model.

Importing this sends subtile's host work to PyTorch's own threads, so `torch.set_num_threads`
governs both. It also registers the quantiser with Transformers, where that is installed.
"""

import os
from typing import Any

import torch

from subtile import Error, _core
from subtile.torch._layers import Experts, Linear
from subtile.torch._parallel import ColumnParallelLinear, RowParallelLinear
from subtile.torch._swap import swap

try:
    from subtile.torch._transformers import SubtileConfig
    from subtile.torch._transformers.pretrained import from_pretrained
except ImportError as error:
    _REASON = f"this needs Transformers 5.17 or later; install subtile[transformers] ({error})"

    def from_pretrained(*_: Any, **__: Any) -> Any:  # type: ignore[misc]
        raise Error(_REASON)

    SubtileConfig = from_pretrained  # type: ignore[assignment, misc]

__all__ = [
    "ColumnParallelLinear",
    "Experts",
    "Linear",
    "RowParallelLinear",
    "SubtileConfig",
    "from_pretrained",
    "swap",
]

_core.use_openmp_of(os.fsencode(torch._C.__file__))
