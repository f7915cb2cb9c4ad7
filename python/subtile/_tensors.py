"""Making, copying and converting tensors."""

from collections.abc import Sequence

from subtile import _core
from subtile._arrays import Array, device_of, from_dlpack, inherit_origin, read, resolved, written
from subtile._core import Tensor, Weights
from subtile._streams import run_in_order, stream_for, wait_for_others, with_cached_memory


def empty(shape: Sequence[int], format: str, device: object = "cpu") -> Tensor:
    """Allocates a tensor and leaves its values unset."""
    return with_cached_memory(_core.empty, shape, format, str(device))


def random(shape: Sequence[int], format: str, seed: int = 0) -> Tensor:
    """Standard normal floats, or random codes under scales of ordinary size, on the CPU."""
    return _core.random(shape, format, seed)


def view(array: Array, shape: Sequence[int], format: str) -> Tensor:
    """The bytes of a dense, writable array, read in another shape and format."""
    return inherit_origin(_core.view(from_dlpack(array), shape, format), array)


def copy(target: Array, source: Array, stream: int | None = None) -> None:
    """Copies between arrays of one shape, of any two formats on any two devices."""
    devices = {device_of(target), device_of(source)} - {"cpu"}
    if stream is None and len(devices) > 1:  # No one stream serves both.
        run_in_order(_core.copy, written(target, 0), read(source), 0)
        return
    device = devices.pop() if len(devices) == 1 else device_of(source)
    if stream is None:
        stream = stream_for(device, target, source)
    into = written(target, stream)
    with_cached_memory(_core.copy, into, read(source, stream), stream)
    if device_of(source) in (into.device, "cpu"):  # Any other copy is complete on return.
        wait_for_others(into.device, stream, target, source)


def to(array: Array, device: object) -> Tensor:
    """The array on a device: a view if it is there already, and otherwise a dense copy."""
    tensor, name = from_dlpack(resolved(array)), _core.device_name(str(device))
    return tensor if tensor.device == name else run_in_order(_core.to, tensor, name)


def dense(array: Array) -> Tensor:
    """A view if the array is dense, and otherwise a dense copy."""
    tensor = from_dlpack(resolved(array))
    return tensor if tensor.is_dense else run_in_order(_core.dense, tensor)


def quantize(
    array: Array, format: str, *, importance: Array | None = None, covariance: Array | None = None
) -> Tensor:
    """Encodes an array along its last dimension, into a tensor on its own device.

    For weights `[..., K]`, `importance` is the mean square of each column of their inputs, and
    guides the choice of scales. With the inputs' `covariance`, `[K, K]`, each column also makes up
    for the rounding errors of others. A stack `[E, N, K]` may have one of either for each expert.
    """
    tensor = from_dlpack(resolved(array))
    statistics = [
        None if each is None else from_dlpack(resolved(each)) for each in (importance, covariance)
    ]
    result = run_in_order(_core.quantize, tensor, format, *statistics)
    return tensor if result.format == tensor.format else result


def unprepare(weights: Weights) -> Tensor:
    """The packed tensor that prepared weights hold, on the CPU and in their format."""
    return run_in_order(_core.unprepare, weights)


def dequantize(source: Array | Weights, format: str = "f32") -> Tensor:
    """The values as a dense f16, bf16 or f32 tensor on the same device."""
    if isinstance(source, Weights):
        stream = stream_for(source.device)
        return with_cached_memory(_core.dequantize_weights, source, format, stream)
    return run_in_order(_core.dequantize, read(source), format)
