"""Making, copying and converting tensors."""

from collections.abc import Sequence

from subtile import _core
from subtile._arrays import Array, current_stream, from_dlpack, wait_for_others
from subtile._core import Tensor, Weights


def empty(shape: Sequence[int], format: str, device: object = "cpu") -> Tensor:
    """Allocates a tensor and leaves its values unset."""
    return _core.empty(shape, format, str(device))


def random(shape: Sequence[int], format: str, seed: int = 0) -> Tensor:
    """Standard normal floats, or random codes under scales of ordinary size, on the CPU."""
    return _core.random(shape, format, seed)


def view(array: Array, shape: Sequence[int], format: str) -> Tensor:
    """The bytes of a dense, writable array, read in another shape and format."""
    return _core.view(from_dlpack(array), shape, format)


def copy(target: Array, source: Array, stream: int | None = None) -> None:
    """Copies between arrays of one shape, of any two formats on any two devices."""
    if stream is None:
        stream = current_stream(target) or current_stream(source) or 0
    written = from_dlpack(target, stream)
    _core.copy(written, from_dlpack(source, stream), stream)
    wait_for_others(written.device, stream, target, source)


def to(array: Array, device: object) -> Tensor:
    """The array on a device: a view if it is there already, and otherwise a dense copy."""
    return _core.to(from_dlpack(array), str(device))


def dense(array: Array) -> Tensor:
    """A view if the array is dense, and otherwise a dense copy."""
    result = _core.dense(from_dlpack(array))
    wait_for_others(result.device, 0, array)
    return result


def quantize(array: Array, format: str) -> Tensor:
    """Encodes an array along its last dimension, on its own device."""
    result = _core.quantize(from_dlpack(array), format)
    wait_for_others(result.device, 0, array)
    return result


def dequantize(source: Array | Weights, format: str = "f32") -> Tensor:
    """The values as a dense f16, bf16 or f32 tensor on the same device."""
    if isinstance(source, Weights):
        return _core.dequantize_weights(source, format, 0)
    result = _core.dequantize(from_dlpack(source), format)
    wait_for_others(result.device, 0, source)
    return result
