"""Preparing weights and multiplying by them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeVar, cast

from subtile import _arrays, _core
from subtile._arrays import Array, read, written
from subtile._core import Error, Tensor, Weights
from subtile._streams import run_in_order, stream_for, wait_for_others, with_cached_memory

Activations = Literal["exact", "int8", "fp8"]
Gate = Literal["silu", "gelu", "gelu_tanh"]
#: A dimension, a start and a stop.
Shard = tuple[int, int, int]
ArrayT = TypeVar("ArrayT", bound=Array)


@dataclass(frozen=True, slots=True)
class Explanation:
    """What `matmul` would do. The names of plans may change between releases."""

    kernel: str
    plans: list[str]
    workspace_bytes: int


def prepare(
    array: Array, device: object = None, *, shard: Shard | None = None, storage: Array | None = None
) -> Weights:
    """Lays out `[N, K]` or `[E, N, K]` for a device, by default the array's, and changes no value.

    With `shard=(dimension, start, stop)` it prepares only that part. With `storage`, the weights
    lie in that array and keep it alive. It has `prepared_bytes`, and is aligned to 256 bytes.
    """
    tensor = read(array)
    if storage is not None:
        if device is not None or shard is not None:
            raise Error("`storage` decides the device, and takes neither `device` nor `shard`")
        return run_in_order(_core.prepare_into, tensor, written(storage, 0))
    name = tensor.device if device is None else str(device)
    if shard is None:
        return run_in_order(_core.prepare, tensor, name)
    return run_in_order(_core.prepare_shard, tensor, name, *shard)


def prepared_bytes(
    array: Array | Sequence[int], device: object, *, format: str | None = None
) -> int:
    """What `prepare(array, device).bytes` would be. With a `format`, it takes just a shape."""
    if format is None:
        return run_in_order(_core.prepared_bytes, read(array), str(device))
    return _core.prepared_bytes_of_shape(cast(Sequence[int], array), format, str(device))


def join(parts: Sequence[Weights]) -> Weights:
    """Weights of one K and any formats, end to end along N, in storage of their own."""
    return run_in_order(_core.join, list(parts))


def group(parts: Sequence[Weights]) -> Weights:
    """Like `join`, but it shares the parts' storage and copies nothing."""
    return _core.group(list(parts))


def gather_rows(
    weights: Weights, indices: Array, out: Array | None = None, *, stream: int | None = None
) -> Any:
    """The rows `W[indices]`, into `out` or a new f32 `Tensor`. Indices out of range give zeros."""
    if stream is None:
        stream = stream_for(weights.device, indices, out)
    chosen = read(indices, stream)
    if out is None:
        shape = (*chosen.shape, weights.shape[-1])
        out = with_cached_memory(_core.empty, shape, "f32", weights.device)
    _core.gather_rows(weights, chosen, written(out, stream), stream)
    wait_for_others(weights.device, stream, indices, out)
    return out


def _view(array: Array | None, stream: int) -> Tensor | None:
    return None if array is None else read(array, stream)


def _check_weights(weights: object) -> None:
    if not isinstance(weights, Weights):
        raise TypeError(f"weights must come from `prepare`, but are a {type(weights).__name__}")


def _new_result(x: Array, source: Tensor, shape: tuple[int, ...]) -> Any:
    """An array of x's kind if that can be written in place, and otherwise a `Tensor`."""
    y = _arrays.own_empty(x, shape)
    return with_cached_memory(_core.empty, shape, source.format, source.device) if y is None else y


def matmul(
    x: ArrayT,
    weights: Weights,
    out: ArrayT | None = None,
    *,
    bias: Array | None = None,
    gate: Gate | None = None,
    experts: Array | None = None,
    routing_weights: Array | None = None,
    residual: Array | None = None,
    activations: Activations = "exact",
    accumulate: bool = False,
    transposed: bool = False,
    batch_invariant: bool = False,
    overlap: bool = True,
    plan: str = "",
    workspace: Array | None = None,
    stream: int | None = None,
) -> ArrayT:
    """`y[..., N] = x[..., K] @ W.T`, into `out` or a new array of x's kind and type.

    The work goes on `stream`, which by default is the current one of PyTorch or CuPy.
    """
    _check_weights(weights)
    inputs = x, bias, routing_weights, residual
    if any(each is not None and _arrays.needs_gradient(each) for each in inputs):
        raise Error("`matmul` records no gradient; use subtile.torch.Linear, or torch.no_grad()")
    if accumulate and out is None:
        raise Error("`accumulate` adds to `out`, but there is none")
    options = _core.Options(
        activations, gate, accumulate, transposed, batch_invariant, overlap, plan
    )
    if stream is None:
        stream = stream_for(weights.device, x, out, bias, experts)
    source, indices = read(x, stream), _view(experts, stream)

    y: Any = out
    if y is None:
        n, k = weights.shape[-2:]
        rows = source.shape[:-1] if indices is None else indices.shape
        if routing_weights is not None:
            rows = rows[:-1]
        y = _new_result(x, source, (*rows, k if transposed else n // 2 if gate else n))
    target = read(y, stream) if out is None else written(y, stream)
    scratch = None if workspace is None else written(workspace, stream)
    operands = _view(bias, stream), indices, scratch, stream
    last_steps = _view(routing_weights, stream), _view(residual, stream)
    with_cached_memory(_core.multiply, source, weights, target, options, *operands, *last_steps)
    wait_for_others(source.device, stream, *inputs, y, experts, workspace)
    return cast(ArrayT, _arrays.same_kind(y, x) if out is None and isinstance(y, Tensor) else y)


def explain(
    x: Array,
    weights: Weights,
    *,
    bias: Array | None = None,
    gate: Gate | None = None,
    experts: Array | None = None,
    routing_weights: Array | None = None,
    residual: Array | None = None,
    activations: Activations = "exact",
    accumulate: bool = False,
    transposed: bool = False,
    batch_invariant: bool = False,
    overlap: bool = True,
    plan: str = "",
) -> Explanation:
    """What `matmul` would do with these arguments."""
    options = _core.Options(
        activations, gate, accumulate, transposed, batch_invariant, overlap, plan
    )
    stream = stream_for(weights.device, x)
    operands = [_view(each, stream) for each in (bias, experts, routing_weights, residual)]
    return Explanation(*_core.explain(read(x, stream), weights, options, *operands))


def workspace_bytes(x: Array, weights: Weights, **options: Any) -> int:
    """The scratch that `matmul` needs, which is often none. Takes the options of `explain`."""
    return explain(x, weights, **options).workspace_bytes


def moe(
    x: ArrayT,
    gate_up: Weights,
    down: Weights,
    experts: Array,
    routing_weights: Array,
    out: ArrayT | None = None,
    *,
    gate: Gate = "silu",
    gate_up_bias: Array | None = None,
    down_bias: Array | None = None,
    residual: Array | None = None,
    activations: Activations = "exact",
    batch_invariant: bool = False,
    overlap: bool = True,
    workspace: Array | None = None,
    stream: int | None = None,
) -> ArrayT:
    """A layer of gated experts, `gate_up[E, 2 I, K]` and `down[E, N, I]`, from `x[..., K]`.

    Each token goes through its `experts[..., T]`, and `y[..., N]` is the sum of the results times
    the f32 `routing_weights[..., T]`. The result and the stream are chosen as in `matmul`.
    """
    _check_weights(gate_up)
    _check_weights(down)
    addends = gate_up_bias, down_bias, residual
    inputs = x, routing_weights, *addends
    if any(each is not None and _arrays.needs_gradient(each) for each in inputs):
        raise Error("`moe` records no gradient; use subtile.torch.Experts, or torch.no_grad()")
    options = _core.Options(activations, gate, batch_invariant=batch_invariant, overlap=overlap)
    if stream is None:
        stream = stream_for(gate_up.device, x, out, experts, routing_weights)
    source = read(x, stream)
    y: Any = _new_result(x, source, (*source.shape[:-1], down.shape[-2])) if out is None else out
    target = read(y, stream) if out is None else written(y, stream)
    scratch = None if workspace is None else written(workspace, stream)
    layer = source, gate_up, down, read(experts, stream), read(routing_weights, stream)
    added = [_view(each, stream) for each in addends]
    with_cached_memory(_core.moe, *layer, target, options, *added, scratch, stream)
    wait_for_others(source.device, stream, *inputs, y, experts, workspace)
    return cast(ArrayT, _arrays.same_kind(y, x) if out is None and isinstance(y, Tensor) else y)


def moe_workspace_bytes(
    x: Array,
    gate_up: Weights,
    down: Weights,
    experts: Array,
    routing_weights: Array,
    *,
    gate: Gate = "silu",
    gate_up_bias: Array | None = None,
    down_bias: Array | None = None,
    residual: Array | None = None,
    activations: Activations = "exact",
    batch_invariant: bool = False,
    overlap: bool = True,
) -> int:
    """The scratch that `moe` needs for these arguments."""
    options = _core.Options(activations, gate, batch_invariant=batch_invariant, overlap=overlap)
    stream = stream_for(gate_up.device, x)
    layer = read(x, stream), gate_up, down, read(experts, stream), read(routing_weights, stream)
    added = [_view(each, stream) for each in (gate_up_bias, down_bias, residual)]
    return _core.moe_workspace_bytes(*layer, options, *added)
