"""The calls that an engine's layer makes on weights that never change."""

import torch

from subtile.torch import _operators
from subtile.torch._tensor import PackedTensor


class Product(torch.nn.Module):
    """Compiled code gets the weights' handle as a plain buffer, and never sees the subclass."""

    handle: torch.Tensor

    def __init__(self, weight: PackedTensor) -> None:
        super().__init__()
        self.register_buffer("handle", weight.handle, persistent=False)
        self.operand, self.dtype = weight.packed.real, weight.dtype
        self.features, self.columns = weight.shape[-2:]

    def forward(
        self,
        x: torch.Tensor,
        bias: torch.Tensor | None = None,
        experts: torch.Tensor | None = None,
        gate: str | None = None,
        routing: torch.Tensor | None = None,
    ) -> torch.Tensor:
        operand = None if _operators.is_compiling() else self.operand
        features = self.features // 2 if gate else self.features
        return _operators.multiply(x, operand, self.handle, bias, experts, features, gate, routing)

    def rows(self, indices: torch.Tensor) -> torch.Tensor:
        rows: torch.Tensor = _operators.gather_rows(self.handle, indices, self.columns, self.dtype)
        return rows
