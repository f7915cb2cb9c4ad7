"""Sums x·xᵀ for the inputs of each matrix that a model multiplies by.

A sequence's first token is an attention sink: all the others attend to it, so its errors reach them
all. Counted as one token among many, it gave a third of the KL divergence of SmolLM2-135M in Q4_0.
In a few layers it is also so large that it would hide every other token. So each token's size is
limited, and first tokens then get a fixed share of every sum.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

# Sums are symmetric, so each panel of so many columns is summed only from the diagonal down.
_PANEL = 256
# With as many tokens as columns, each variance grows by so many times itself and the median one.
_OWN_DAMPING, _MEDIAN_DAMPING = 1.4, 2.4
# A token's squared norm counts as at most so many times the median.
_LARGEST_TOKEN = 64
# The trace that first tokens add, over that of the others.
_SINK_SHARE = 0.25
_MATMULS = (torch.matmul, torch.Tensor.matmul, torch.Tensor.__matmul__)


@dataclass
class Moments:
    """For one matrix, or for each expert's in a stack."""

    #: `[E, K, K]`, of which only the lower triangles count. E is 1 for one matrix.
    sums: torch.Tensor
    tokens: list[int]

    @classmethod
    def zeros(cls, experts: int, columns: int, device: torch.device) -> "Moments":
        return cls(torch.zeros(experts, columns, columns, device=device), [0] * experts)

    def add(self, x: torch.Tensor, expert: int = 0) -> None:
        x = x.reshape(-1, x.shape[-1])
        self.tokens[expert] += len(x)
        squares = x.square().sum(1, keepdim=True)
        limit = _LARGEST_TOKEN * squares.median()
        self._add_products(
            x * torch.where((squares > limit) & (limit > 0), limit / squares, 1).sqrt(), expert
        )

    def add_sinks(self, x: torch.Tensor, expert: int = 0) -> None:
        """All the first tokens at once, after all the others."""
        x = x.reshape(-1, x.shape[-1])
        if (total := x.square().sum()) > 0:
            self._add_products(x * (_SINK_SHARE * self.sums[expert].trace() / total).sqrt(), expert)

    def _add_products(self, x: torch.Tensor, expert: int) -> None:
        for first in range(0, x.shape[1], _PANEL):
            panel = slice(first, first + _PANEL)
            self.sums[expert, first:, panel].addmm_(x[:, first:].T, x[:, panel])

    def covariance(self, experts: slice = slice(None)) -> torch.Tensor:
        """`[E, K, K]`, in any unit. It is zero for an expert that no token reached."""
        result = self.sums[experts].tril()
        result += result.tril(-1).mT
        # Feedback pushes errors into the directions that the text does not use, and other texts do.
        # So it is damped far more than `quantize` damps it, and as a sample's noise grows.
        variances = result.diagonal(dim1=1, dim2=2)
        tokens = variances.new_tensor(self.tokens[experts]).clamp(min=1)[:, None]
        median = variances.median(1, keepdim=True).values
        noise = (result.shape[-1] / tokens).sqrt()
        variances += noise * (_OWN_DAMPING * variances + _MEDIAN_DAMPING * median)
        return result


class Recorder(TorchFunctionMode):
    """Watches products and not modules, since a stack of experts is one module for many."""

    def __init__(self, parameters: dict[str, torch.Tensor]) -> None:
        super().__init__()
        self.moments: dict[str, Moments] = {}
        #: Each parameter that was multiplied by, as `[E, N, K]`.
        self.matrices: dict[str, torch.Tensor] = {}
        #: Whether the tokens that follow are each the first of a sequence.
        self.sees_sinks = False
        self._by_address = {each.data_ptr(): (name, each) for name, each in parameters.items()}
        self._last: tuple[torch.Tensor, int, Moments] | None = None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.nn.functional.linear and len(args) >= 2:
            self._note(args[0], args[1])
        elif (func in _MATMULS or func is torch.addmm) and args[-1].dim() == 2:
            self._note(args[-2], args[-1].T)
        return func(*args, **kwargs or {})

    def _note(self, x: torch.Tensor, weights: torch.Tensor) -> None:
        name, parameter = self._by_address.get(weights.untyped_storage().data_ptr(), ("", None))
        if parameter is None or parameter.dim() not in (2, 3) or x.numel() == 0:
            return
        stack = parameter.view(-1, *parameter.shape[-2:])
        stack = stack if weights.stride(-1) == 1 else stack.mT
        if weights.shape != stack.shape[1:]:
            return
        self.matrices[name] = stack
        # q, k and v have one x, as have gate and up.
        last_x, version, moments = self._last or (None, None, None)
        is_summed = len(stack) == 1 and last_x is x and version == x._version
        if moments and is_summed and self.moments.setdefault(name, moments) is moments:
            return
        if name not in self.moments:
            self.moments[name] = Moments.zeros(len(stack), x.shape[-1], x.device)
        add = self.moments[name].add_sinks if self.sees_sinks else self.moments[name].add
        add(x, int(weights.storage_offset()) // stack.stride(0))
        self._last = (x, x._version, self.moments[name]) if len(stack) == 1 else None
