"""Products and decoding as PyTorch operators, with their shapes and derivatives."""

from typing import Any

import torch
from torch.autograd import forward_ad
from torch.utils.dlpack import to_dlpack

import subtile
from subtile import _core
from subtile.torch._operand import FORMATS, Operand, operand_of, to_torch

_TRANSPOSED = _core.Options(transposed=True)
# These run on every eager call, so they are looked up once.
is_compiling = torch.compiler.is_compiling
_is_grad_enabled = torch.is_grad_enabled
_count_dispatch_modes = torch._C._len_torch_dispatch_stack
_is_transformed = torch._C._are_functorch_transforms_active
_tracing_state = torch._C._get_tracing_state


def _workspace(size: int, index: int) -> object:
    # PyTorch's allocator frees in stream order, and keeps a captured graph's memory for it.
    return to_dlpack(torch.empty(size, dtype=torch.uint8, device=index))


def _readable(tensor: torch.Tensor) -> torch.Tensor:
    """Dense and aligned. Transformers maps a file's parameters wherever its header leaves them."""
    if tensor.data_ptr() % tensor.element_size():
        return tensor.clone(memory_format=torch.contiguous_format)
    return tensor.contiguous()


def _result_shape(
    x: torch.Tensor, experts: torch.Tensor | None, features: int, routing: torch.Tensor | None
) -> list[int]:
    shape = [*x.shape] if experts is None else [*experts.shape]  # Faster than a torch.Size.
    if experts is not None and routing is None:
        return [*shape, features]
    shape[-1:] = [features]
    return shape


def _launch(
    x: torch.Tensor,
    operand: Operand,
    options: _core.Options,
    bias: torch.Tensor | None,
    experts: torch.Tensor | None,
    features: int,
    routing: torch.Tensor | None = None,
) -> torch.Tensor:
    """The product itself, on the current stream. An eager call's host time is all spent here."""
    y = x.new_empty(*_result_shape(x, experts, features, routing))  # Parsed faster than a list.
    index = x.get_device()
    _core.multiply(
        to_dlpack(_readable(x)),
        operand.weights,
        to_dlpack(y),
        options,
        None if bias is None else to_dlpack(_readable(bias)),
        None if experts is None else to_dlpack(_readable(experts)),
        None if index < 0 else _workspace,
        0 if index < 0 else torch._C._cuda_getCurrentRawStream(index),
        None if routing is None else to_dlpack(_readable(routing)),
    )
    return y


def _launch_moe(
    x: torch.Tensor,
    gate_up: Operand,
    down: Operand,
    experts: torch.Tensor,
    routing: torch.Tensor,
    gate: str,
    gate_up_bias: torch.Tensor | None,
    down_bias: torch.Tensor | None,
    features: int,
) -> torch.Tensor:
    if gate_up.settings != down.settings:  # One call has one set of options.
        width = down.weights.shape[-1]
        gated = _launch(x, gate_up, gate_up.options[gate], gate_up_bias, experts, width)
        return _launch(gated, down, down.options[None], down_bias, experts, features, routing)
    y = x.new_empty(*x.shape[:-1], features)
    index = x.get_device()
    _core.moe(
        to_dlpack(_readable(x)),
        gate_up.weights,
        down.weights,
        to_dlpack(_readable(experts)),
        to_dlpack(_readable(routing)),
        to_dlpack(y),
        gate_up.options[gate],
        None if gate_up_bias is None else to_dlpack(_readable(gate_up_bias)),
        None if down_bias is None else to_dlpack(_readable(down_bias)),
        None,
        None if index < 0 else _workspace,
        0 if index < 0 else torch._C._cuda_getCurrentRawStream(index),
    )
    return y


@torch.library.custom_op("subtile::linear", mutates_args=())
def linear(
    x: torch.Tensor,
    handle: torch.Tensor,
    bias: torch.Tensor | None,
    experts: torch.Tensor | None,
    features: int,
) -> torch.Tensor:
    """`x @ W.T + bias`."""
    operand = operand_of(handle)
    return _launch(x, operand, operand.options[None], bias, experts, features)


@torch.library.custom_op("subtile::linear_backward", mutates_args=())
def linear_backward(
    dy: torch.Tensor, handle: torch.Tensor, experts: torch.Tensor | None, features: int
) -> torch.Tensor:
    """`dy @ W`, with a row for each of dy's."""
    operand = operand_of(handle)
    if experts is None:
        return _launch(dy, operand, _TRANSPOSED, None, None, features)
    # The transposed product takes no experts, so they are decoded here, one at a time.
    dx = dy.new_zeros(*dy.shape[:-1], features)
    for expert in set(experts.flatten().tolist()) & set(range(operand.weights.shape[0])):
        chosen = experts == expert
        decoded = to_torch(operand.weights.slice(0, expert, expert + 1))[0]
        with torch.autocast(dy.device.type, enabled=False):
            dx[chosen] = (dy[chosen].float() @ decoded).to(dy.dtype)
    return dx


@torch.library.custom_op("subtile::fused_linear", mutates_args=())
def fused_linear(
    x: torch.Tensor,
    handle: torch.Tensor,
    bias: torch.Tensor | None,
    experts: torch.Tensor | None,
    features: int,
    gate: str | None,
    routing: torch.Tensor | None,
) -> torch.Tensor:
    """`linear`, then a gate or the sum by routing weights. It has no derivative."""
    operand = operand_of(handle)
    return _launch(x, operand, operand.options[gate], bias, experts, features, routing)


@torch.library.custom_op("subtile::moe", mutates_args=())
def moe(
    x: torch.Tensor,
    gate_up: torch.Tensor,
    down: torch.Tensor,
    experts: torch.Tensor,
    routing: torch.Tensor,
    gate: str,
    gate_up_bias: torch.Tensor | None,
    down_bias: torch.Tensor | None,
    features: int,
) -> torch.Tensor:
    """A layer of gated experts, from the handles of its two stacks. It has no derivative."""
    operands = operand_of(gate_up), operand_of(down)
    return _launch_moe(x, *operands, experts, routing, gate, gate_up_bias, down_bias, features)


@torch.library.custom_op("subtile::gather_rows", mutates_args=())
def gather_rows(
    handle: torch.Tensor, indices: torch.Tensor, columns: int, dtype: torch.dtype
) -> torch.Tensor:
    """`W[indices]`, decoded."""
    weights = operand_of(handle).weights
    is_inside = (indices >= 0) & (indices < weights.shape[0])
    torch._assert_async(is_inside.all(), "an index is out of range of a packed embedding")
    decoded = dtype if dtype in FORMATS else torch.float32
    rows = indices.new_empty(*indices.shape, columns, dtype=decoded)
    subtile.gather_rows(weights, _readable(indices), out=rows)
    return rows.to(dtype)


@torch.library.custom_op("subtile::dequantize", mutates_args=())
def dequantize(handle: torch.Tensor, shape: list[int], dtype: torch.dtype) -> torch.Tensor:
    """All of W, decoded."""
    if len(shape) == 2:  # This way takes PyTorch's memory and can be captured.
        rows: torch.Tensor = gather_rows(
            handle, torch.arange(shape[0], device=handle.device), shape[1], dtype
        )
        return rows
    return to_torch(operand_of(handle).weights, dtype)


linear.register_fake(
    lambda x, handle, bias, experts, features: x.new_empty(
        _result_shape(x, experts, features, None)
    )
)
linear_backward.register_fake(
    lambda dy, handle, experts, features: dy.new_empty(*dy.shape[:-1], features)
)
fused_linear.register_fake(
    lambda x, handle, bias, experts, features, gate, routing: x.new_empty(
        _result_shape(x, experts, features, routing)
    )
)
moe.register_fake(lambda x, *rest: x.new_empty(*x.shape[:-1], rest[-1]))
gather_rows.register_fake(
    lambda handle, indices, columns, dtype: handle.new_empty(*indices.shape, columns, dtype=dtype)
)
dequantize.register_fake(lambda handle, shape, dtype: handle.new_empty(shape, dtype=dtype))


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def is_exporting() -> bool:
    """It is evaluated outside the trace, since PyTorch 2.11 traces the call as always true."""
    return torch.compiler.is_exporting()


def _needs_function() -> bool:
    """An operator's formula is for reverse mode alone: its tangents would silently be zero."""
    return bool(forward_ad._current_level >= 0 or _is_transformed())


def is_inference() -> bool:
    """Whether no derivative of any kind is being recorded, so that fused products may run."""
    return not (_is_grad_enabled() or _needs_function())


def _own_rows(experts: torch.Tensor, count: int) -> torch.Tensor:
    """The indices, with those that name no expert sent to a spare row at the end."""
    return torch.where((experts >= 0) & (experts < count), experts, count)


class _Linear(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(x: Any, handle: Any, bias: Any, experts: Any, features: int) -> Any:
        return linear(x, handle, bias, experts, features)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        x, handle, bias, experts, ctx.features = inputs
        ctx.save_for_backward(handle, experts)
        ctx.save_for_forward(handle, experts)
        ctx.x_shape = x.shape
        ctx.bias_shape = None if bias is None else bias.shape

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> Any:
        (dy,), (handle, experts) = gradients, ctx.saved_tensors
        dx = bias = None
        if ctx.needs_input_grad[0]:
            dx = multiply_transposed(dy, handle, experts, ctx.x_shape[-1])
            if dx.dim() > len(ctx.x_shape):  # Each row of x went to several experts.
                dx = dx.sum(-2)
        if ctx.bias_shape is not None and ctx.needs_input_grad[2]:
            rows = dy.reshape(-1, ctx.features).float()
            if experts is None:
                bias = rows.sum(0)
            else:
                count = ctx.bias_shape[0]
                index = _own_rows(experts, count).flatten()
                bias = rows.new_zeros(count + 1, ctx.features).index_add(0, index, rows)[:-1]
        return dx, None, bias, None, None

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        (dx, _, bias, _, _), (handle, experts) = tangents, ctx.saved_tensors
        dy = _Linear.apply(dx, handle, None, experts, ctx.features)
        if bias is None:
            return dy
        if experts is not None:
            bias = torch.nn.functional.pad(bias, (0, 0, 0, 1))[_own_rows(experts, len(bias))]
        return (dy + bias).to(dy.dtype)


class _LinearBackward(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(dy: Any, handle: Any, experts: Any, features: int) -> Any:
        return linear_backward(dy, handle, experts, features)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        dy, handle, experts, ctx.features = inputs
        ctx.save_for_backward(handle, experts)
        ctx.save_for_forward(handle, experts)
        ctx.rows = dy.shape[-1]

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> Any:
        handle, experts = ctx.saved_tensors
        return multiply(gradients[0], None, handle, None, experts, ctx.rows), None, None, None

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        return _LinearBackward.apply(tangents[0], *ctx.saved_tensors, ctx.features)


linear.register_autograd(_Linear.backward, setup_context=_Linear.setup_context)
linear_backward.register_autograd(
    _LinearBackward.backward, setup_context=_LinearBackward.setup_context
)


def multiply(
    x: torch.Tensor,
    operand: Operand | None,
    handle: torch.Tensor,
    bias: torch.Tensor | None,
    experts: torch.Tensor | None,
    features: int,
    gate: str | None = None,
    routing: torch.Tensor | None = None,
) -> torch.Tensor:
    """A product by the cheapest way that is right. `gate` and `routing` need `is_inference()`.

    `operand` is that of the handle, or None while a graph is traced.
    """
    y: torch.Tensor
    if _needs_function():
        return _Linear.apply(x, handle, bias, experts, features)  # type: ignore[no-any-return]
    if operand is not None and type(x) is torch.Tensor:
        if x.is_cuda and torch._C._cuda_isCurrentStreamCapturing():
            operand.is_captured = True
        # The dispatcher costs more than a small product, so it is left out where nothing watches.
        if not (
            (x.requires_grad and _is_grad_enabled())
            or x.is_neg()
            or (bias is not None and ((bias.requires_grad and _is_grad_enabled()) or bias.is_neg()))
            or _count_dispatch_modes()
            or _tracing_state()
        ):
            return _launch(x, operand, operand.options[gate], bias, experts, features, routing)
    if gate is None and routing is None:
        y = linear(x, handle, bias, experts, features)
    else:
        y = fused_linear(x, handle, bias, experts, features, gate, routing)
    return y


def run_experts(
    x: torch.Tensor,
    operands: tuple[Operand, Operand] | None,
    handles: tuple[torch.Tensor, torch.Tensor],
    experts: torch.Tensor,
    routing: torch.Tensor,
    gate: str,
    biases: tuple[torch.Tensor | None, torch.Tensor | None],
    features: int,
) -> torch.Tensor:
    """`moe` by the cheapest way that is right. It needs `is_inference()`.

    The pairs are for gate_up and down. `operands` is None while a graph is traced.
    """
    rest = experts, routing.float(), gate, *biases, features
    if operands is not None and type(x) is torch.Tensor:
        if x.is_cuda and torch._C._cuda_isCurrentStreamCapturing():
            operands[0].is_captured = operands[1].is_captured = True
        is_negated = any(each is not None and each.is_neg() for each in (x, routing, *biases))
        if not (is_negated or _count_dispatch_modes() or _tracing_state()):
            return _launch_moe(x, operands[0], operands[1], *rest)
    y: torch.Tensor = moe(x, *handles, *rest)
    return y


def multiply_transposed(
    dy: torch.Tensor, handle: torch.Tensor, experts: torch.Tensor | None, features: int
) -> torch.Tensor:
    run: Any = _LinearBackward.apply if _needs_function() else linear_backward
    dx: torch.Tensor = run(dy, handle, experts, features)
    return dx
