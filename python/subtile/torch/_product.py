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

    def forward(self, x: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
        operand = None if _operators.is_compiling() else self.operand
        return _operators.multiply(x, operand, self.handle, bias, None, self.features)

    def rows(self, indices: torch.Tensor) -> torch.Tensor:
        rows: torch.Tensor = _operators.gather_rows(self.handle, indices, self.columns, self.dtype)
        return rows


class ExpertLayer(torch.nn.Module):
    """Gated experts over the stacks `[E, 2 I, K]` and `[E, N, I]`, for inference."""

    def __init__(self, gate_up: PackedTensor, down: PackedTensor, gate: str) -> None:
        super().__init__()
        self.gate_up, self.down, self.gate = Product(gate_up), Product(down), gate

    def forward(
        self, x: torch.Tensor, experts: torch.Tensor, routing: torch.Tensor
    ) -> torch.Tensor:
        first, second = self.gate_up, self.down
        operands = None if _operators.is_compiling() else (first.operand, second.operand)
        handles = first.handle, second.handle
        return _operators.run_experts(
            x, operands, handles, experts, routing, self.gate, (None, None), second.features
        )
