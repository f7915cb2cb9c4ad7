"""Other libraries' arrays and streams. None of those libraries is imported here."""

import sys
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from subtile import _core
from subtile._core import Tensor

_DLPACK_VERSION = (1, 1)
_DLPACK_CUDA_TYPES = (2, 13)
# What DLPack takes in place of a CUDA stream.
_DEFAULT_STREAM = 1
_NO_WAITING = -1


class Array(Protocol):
    """A `Tensor`, or an array of any library that supports DLPack."""

    @property
    def __dlpack__(self) -> Callable[..., Any]: ...


def _is_of(array: object, library: str, name: str) -> bool:
    module = sys.modules.get(library)
    return module is not None and isinstance(array, getattr(module, name))


def current_stream(array: Any) -> int | None:
    """The stream that the array's library is using for its device. None if it has no such thing."""
    if _is_of(array, "torch", "Tensor") and array.is_cuda:
        return int(sys.modules["torch"].cuda.current_stream(array.device).cuda_stream)
    if _is_of(array, "cupy", "ndarray"):
        return int(sys.modules["cupy"].cuda.get_current_stream(array.device.id).ptr)
    return None


def from_dlpack(array: object, stream: int = 0) -> Tensor:
    """A view of an array, or of a DLPack capsule. Nothing is copied.

    On CUDA, `stream` is made to wait for the work that the array's library has queued.
    """
    if isinstance(array, Tensor):
        return array
    if type(array).__name__ == "PyCapsule":
        return _core.from_capsule(array)
    if not hasattr(array, "__dlpack__"):
        raise TypeError(f"expected a Tensor or an array with DLPack, not {type(array).__name__}")
    foreign: Any = array
    if _is_of(foreign, "torch", "Tensor"):
        if not foreign.is_conj() and current_stream(foreign) in (None, stream):
            # With nothing to wait for, this skips the slow checks of its `__dlpack__`.
            return _core.from_capsule(sys.modules["torch"].utils.dlpack.to_dlpack(foreign))
        foreign = foreign.detach()
    waiting = {}
    if foreign.__dlpack_device__()[0] in _DLPACK_CUDA_TYPES:
        is_same = current_stream(foreign) == stream
        waiting["stream"] = _NO_WAITING if is_same else stream or _DEFAULT_STREAM
    try:
        capsule = foreign.__dlpack__(max_version=_DLPACK_VERSION, **waiting)
    except TypeError:  # The library is older than DLPack 1.0.
        capsule = foreign.__dlpack__(**waiting)
    return _core.from_capsule(capsule)


def to_dlpack(tensor: Tensor) -> object:
    """A DLPack 1.1 capsule. Most libraries' `from_dlpack` takes the tensor itself."""
    return tensor.__dlpack__(max_version=_DLPACK_VERSION)


def own_empty(like: Any, shape: Sequence[int]) -> Any | None:
    """An array of the same library, type and device, or None where it offers no writable one."""
    if _is_of(like, "torch", "Tensor"):
        return like.new_empty(shape)
    if _is_of(like, "numpy", "ndarray"):
        return sys.modules["numpy"].empty(shape, like.dtype)
    if _is_of(like, "cupy", "ndarray"):
        with like.device:
            return sys.modules["cupy"].empty(shape, like.dtype)
    return None


def same_kind(tensor: Tensor, like: Any) -> Any:
    """The tensor as an array of the same library as `like`, if that follows the array standard."""
    if hasattr(like, "__array_namespace__"):
        return like.__array_namespace__().from_dlpack(tensor)
    return tensor


def needs_gradient(array: Any) -> bool:
    is_torch = _is_of(array, "torch", "Tensor")
    return bool(is_torch and array.requires_grad and sys.modules["torch"].is_grad_enabled())


def wait_for_others(device: str, stream: int, *arrays: object) -> None:
    """Waits for the stream, unless every array's library frees and writes in order with it.

    Otherwise that library could reuse the memory while queued work still reads it.
    """
    foreign = [array for array in arrays if array is not None and not isinstance(array, Tensor)]
    if device != "cpu" and any(current_stream(array) != stream for array in foreign):
        _core.synchronize(device, stream)
