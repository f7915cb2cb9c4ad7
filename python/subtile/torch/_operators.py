"""The product as PyTorch operators, with their shapes and gradients.

An operator takes only tensors and numbers. So prepared weights are named by a *handle*: a one-byte
tensor on their device, whose address is a key here. Unlike a number, it lets all layers of one
shape share compiled code, and it keeps the weights alive for as long as autograd holds it.
"""

import weakref
from typing import Any, NamedTuple

import torch
from torch.utils.dlpack import to_dlpack

from subtile import _core
from subtile._core import Error, Weights

_TRANSPOSED = _core.Options(transposed=True)


class Operand(NamedTuple):
    weights: Weights
    options: _core.Options


_operands: dict[int, Operand] = {}
# No address names weights twice. `torch.compile` replays a CUDA graph for as long as its buffers
# have the same addresses, and would then read weights that are gone.
_spent_bytes: list[torch.Tensor] = []


def make_handle(operand: Operand) -> torch.Tensor:
    # Autograd could not save a tensor that was made in inference mode.
    with torch.inference_mode(False):
        byte = torch.zeros(1, dtype=torch.uint8, device=operand.weights.device)
        handle = torch.from_dlpack(to_dlpack(byte))  # Its storage is its own, and can end.
    _spent_bytes.append(byte)
    address = handle.data_ptr()
    _operands[address] = operand
    weakref.finalize(handle.untyped_storage(), _operands.pop, address, None)
    return handle


def _operand_of(handle: torch.Tensor) -> Operand:
    try:
        return _operands[handle.data_ptr()]
    except KeyError:
        raise Error(
            "this layer's handle is a copy, which names no weights; "
            "move or copy the whole module, and not its buffers"
        ) from None


def _workspace(size: int, index: int) -> object:
    # PyTorch's allocator frees in stream order, and keeps a captured graph's memory for it.
    return to_dlpack(torch.empty(size, dtype=torch.uint8, device=index))


def multiply(
    x: torch.Tensor,
    operand: Operand,
    bias: torch.Tensor | None,
    experts: torch.Tensor | None,
    features: int,
) -> torch.Tensor:
    """The product itself, on the current stream. An eager call's host time is all spent here."""
    y = x.new_empty(*_result_shape(x, experts, features))  # Parsed faster than a list.
    index = x.get_device()
    _core.multiply(
        to_dlpack(x.contiguous()),
        operand.weights,
        to_dlpack(y),
        operand.options,
        None if bias is None else to_dlpack(bias.contiguous()),
        None if experts is None else to_dlpack(experts.contiguous()),
        None if index < 0 else _workspace,
        0 if index < 0 else torch._C._cuda_getCurrentRawStream(index),
    )
    return y


def _result_shape(x: torch.Tensor, experts: torch.Tensor | None, features: int) -> list[int]:
    if experts is not None:
        return [*experts.shape, features]
    shape = [*x.shape]  # A list is sliced faster than a torch.Size.
    shape[-1:] = [features]
    return shape


@torch.library.custom_op("subtile::linear", mutates_args=())
def linear(
    x: torch.Tensor,
    handle: torch.Tensor,
    bias: torch.Tensor | None,
    experts: torch.Tensor | None,
    features: int,
) -> torch.Tensor:
    return multiply(x, _operand_of(handle), bias, experts, features)


@linear.register_fake
def _(
    x: torch.Tensor,
    handle: torch.Tensor,
    bias: torch.Tensor | None,
    experts: torch.Tensor | None,
    features: int,
) -> torch.Tensor:
    return x.new_empty(_result_shape(x, experts, features))


@torch.library.custom_op("subtile::linear_backward", mutates_args=())
def linear_backward(
    dy: torch.Tensor, handle: torch.Tensor, experts: torch.Tensor | None, features: int
) -> torch.Tensor:
    """`dy @ W`, with a row for each of dy's."""
    weights = _operand_of(handle).weights
    if experts is None:
        return multiply(dy, Operand(weights, _TRANSPOSED), None, None, features)
    # The transposed product takes no experts, so they are decoded here, one at a time.
    dx = dy.new_zeros(_result_shape(dy, None, features))
    for expert in set(experts.flatten().tolist()) & set(range(weights.shape[0])):
        chosen = experts == expert
        decoded = _core.dequantize_weights(weights.slice(0, expert, expert + 1), "f32", 0)
        with torch.autocast(dy.device.type, enabled=False):
            dx[chosen] = (dy[chosen].float() @ torch.from_dlpack(decoded)[0]).to(dy.dtype)
    return dx


@linear_backward.register_fake
def _(
    dy: torch.Tensor, handle: torch.Tensor, experts: torch.Tensor | None, features: int
) -> torch.Tensor:
    return dy.new_empty(_result_shape(dy, None, features))


def _remember(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
    x, handle, bias, experts, _ = inputs
    ctx.save_for_backward(handle, experts)
    ctx.x_shape = x.shape
    ctx.bias_shape = None if bias is None else bias.shape


def _bias_gradient(
    dy: torch.Tensor, experts: torch.Tensor | None, shape: torch.Size
) -> torch.Tensor:
    rows = dy.reshape(-1, shape[-1]).float()
    if experts is None:
        return rows.sum(0)
    # An index that names no expert goes to a spare row.
    index = torch.where((experts >= 0) & (experts < shape[0]), experts, shape[0]).flatten()
    return rows.new_zeros(shape[0] + 1, shape[1]).index_add(0, index, rows)[:-1]


def _differentiate(ctx: Any, dy: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
    handle, experts = ctx.saved_tensors
    dx = bias = None
    if ctx.needs_input_grad[0]:
        dx = linear_backward(dy, handle, experts, ctx.x_shape[-1])
        if dx.dim() > len(ctx.x_shape):  # Each row of x went to several experts.
            dx = dx.sum(-2)
    if ctx.bias_shape is not None and ctx.needs_input_grad[2]:
        bias = _bias_gradient(dy, experts, ctx.bias_shape)
    return dx, None, bias, None, None


linear.register_autograd(_differentiate, setup_context=_remember)
