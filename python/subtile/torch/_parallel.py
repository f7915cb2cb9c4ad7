"""Linear layers that are split over the ranks of a `torch.distributed` group."""

from typing import Any

import torch
from torch import distributed

import subtile
from subtile import Array, Error
from subtile._products import Shard
from subtile.torch._layers import Linear
from subtile.torch._operand import to_torch

Group = distributed.ProcessGroup | None


def _own_range(extent: int, group: Group) -> tuple[int, int]:
    ranks, rank = distributed.get_world_size(group), distributed.get_rank(group)
    if extent % ranks:
        raise Error(f"{extent} features cannot be split evenly over {ranks} ranks")
    return extent // ranks * rank, extent // ranks * (rank + 1)


def _own_shard(weight: Array, dimension: int, group: Group) -> Shard:
    shape = subtile.from_dlpack(weight).shape
    if len(shape) != 2:
        raise Error(f"a parallel layer takes weights [N, K], not {list(shape)}")
    return (dimension, *_own_range(shape[dimension], group))


def _keep(x: torch.Tensor, group: Group) -> torch.Tensor:
    return x.view_as(x)


def _sum(x: torch.Tensor, group: Group) -> torch.Tensor:
    total = x.clone(memory_format=torch.contiguous_format)
    distributed.all_reduce(total, group=group)
    return total


def _split(x: torch.Tensor, group: Group) -> torch.Tensor:
    start, stop = _own_range(x.shape[-1], group)
    return x[..., start:stop].contiguous()


def _gather(x: torch.Tensor, group: Group) -> torch.Tensor:
    own = x.contiguous()
    parts = [torch.empty_like(own) for _ in range(distributed.get_world_size(group))]
    distributed.all_gather(parts, own, group=group)
    return torch.cat(parts, -1)


# Every rank computes the same loss, so each step's gradient is its opposite.
_OPPOSITES = {_keep: _sum, _sum: _keep, _split: _gather, _gather: _split}


class _Exchange(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, step: Any, group: Group) -> Any:
        ctx.step, ctx.group = step, group
        return step(x, group)

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> Any:
        return _OPPOSITES[ctx.step](gradients[0], ctx.group), None, None


def _exchange(x: torch.Tensor, step: Any, group: Group) -> torch.Tensor:
    y: torch.Tensor = _Exchange.apply(x, step, group)
    return y


class ColumnParallelLinear(torch.nn.Module):
    """Each rank computes its share of the N outputs from all of x.

    `weight` and `bias` are the whole layer's, and `options` are those of `Linear`. With
    `gather_output` every rank returns all N outputs.
    """

    def __init__(
        self,
        weight: Array,
        bias: Array | None = None,
        *,
        group: Group = None,
        gather_output: bool = False,
        **options: Any,
    ) -> None:
        super().__init__()
        self.group, self.gather_output = group, gather_output
        shard = _own_shard(weight, 0, group)
        own_bias = None if bias is None else _split(_whole_bias(bias, weight), group)
        self.local = Linear(weight, own_bias, shard=shard, **options)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y: torch.Tensor = self.local(_exchange(x, _keep, self.group))
        return _exchange(y, _gather, self.group) if self.gather_output else y


class RowParallelLinear(torch.nn.Module):
    """Each rank multiplies its share of the K inputs, and all return the sum.

    `weight` and `bias` are the whole layer's, and `options` are those of `Linear`. x is this rank's
    share, as a `ColumnParallelLinear` leaves it, or with `split_input` all K inputs.
    """

    bias: torch.nn.Parameter | None

    def __init__(
        self,
        weight: Array,
        bias: Array | None = None,
        *,
        group: Group = None,
        split_input: bool = False,
        **options: Any,
    ) -> None:
        super().__init__()
        self.group, self.split_input = group, split_input
        self.local = Linear(weight, shard=_own_shard(weight, 1, group), **options)
        parameter = None
        if bias is not None:
            values = _whole_bias(bias, weight).to(self.local.weight.device)
            parameter = torch.nn.Parameter(values, requires_grad=False)
        self.register_parameter("bias", parameter)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        own = _exchange(x, _split, self.group) if self.split_input else x
        y = _exchange(self.local(own), _sum, self.group)
        return y if self.bias is None else (y + self.bias).to(y.dtype)


def _whole_bias(bias: Array, weight: Array) -> torch.Tensor:
    values, shape = to_torch(bias), subtile.from_dlpack(weight).shape
    if values.shape != shape[:1]:
        raise Error(f"the bias is {list(values.shape)}, but the weights are {list(shape)}")
    return values
