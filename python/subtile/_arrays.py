"""Other libraries' arrays. None of those libraries is imported here."""

import sys
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from subtile import _core
from subtile._core import Error, Tensor
from subtile._streams import current_stream, is_of

_DLPACK_VERSION = (1, 1)
_DLPACK_CUDA_TYPES = (2, 13)
# What DLPack takes in place of a CUDA stream.
_DEFAULT_STREAM = 1
NO_WAITING = -1


class Array(Protocol):
    """A `Tensor`, or an array of any library that supports DLPack."""

    @property
    def __dlpack__(self) -> Callable[..., Any]: ...


def _import(array: object, stream: int) -> Tensor:
    if type(array).__name__ == "PyCapsule":
        return _core.from_capsule(array)
    if not hasattr(array, "__dlpack__"):
        raise TypeError(f"expected a Tensor or an array with DLPack, not {type(array).__name__}")
    foreign: Any = array
    if is_of(foreign, "torch", "Tensor"):
        if foreign.is_neg() or foreign.is_conj():  # DLPack would drop the sign.
            raise Error(
                "a PyTorch view that is lazily negated or conjugated cannot be viewed or written; "
                "call resolve_neg() or resolve_conj() on it"
            )
        torch = sys.modules["torch"]
        is_plain = type(foreign) in (torch.Tensor, torch.nn.Parameter)  # A subclass may be hollow.
        if is_plain and current_stream(foreign) in (None, stream):
            # With nothing to wait for, this skips the slow checks of its `__dlpack__`.
            return _core.from_capsule(torch.utils.dlpack.to_dlpack(foreign))
        foreign = foreign.detach()
    waiting = {}
    if foreign.__dlpack_device__()[0] in _DLPACK_CUDA_TYPES:
        is_same = current_stream(foreign) == stream
        waiting["stream"] = NO_WAITING if is_same else stream or _DEFAULT_STREAM
    try:
        capsule = foreign.__dlpack__(max_version=_DLPACK_VERSION, **waiting)
    except TypeError:  # The library is older than DLPack 1.0.
        capsule = foreign.__dlpack__(**waiting)
    return _core.from_capsule(capsule)


def from_dlpack(array: object, stream: int = 0) -> Tensor:
    """A view of an array, or of a DLPack capsule. Nothing is copied.

    On CUDA, `stream` is made to wait for the work that the array's library has queued.
    """
    if isinstance(array, Tensor):
        return array
    return inherit_origin(_import(array, stream), array)


def _origin_of(array: Any) -> Any | None:
    """The PyTorch tensor that the array is or views, whose version a write to it must raise."""
    if isinstance(array, Tensor):
        return getattr(array, "_origin", None)
    return array if is_of(array, "torch", "Tensor") else None


def inherit_origin(view: Tensor, base: object) -> Tensor:
    """Returns `view`, which shares the memory of `base`, after noting that for `written`."""
    if (origin := _origin_of(base)) is not None:
        vars(view)["_origin"] = origin.detach()  # It shares the version, and holds no graph.
    return view


def resolved(array: Any) -> Any:
    """The array, or a copy if PyTorch has yet to apply a sign to its memory."""
    if is_of(array, "torch", "Tensor") and (array.is_neg() or array.is_conj()):
        return array.resolve_conj().resolve_neg()
    return array


def read(array: object, stream: int = 0) -> Tensor:
    """The values of an array, for a call on `stream` that only reads them."""
    return array if isinstance(array, Tensor) else _import(resolved(array), stream)


def written(array: object, stream: int) -> Tensor:
    """A view for a call on `stream` to write. Autograd learns of it, as of PyTorch's own writes."""
    if (origin := _origin_of(array)) is not None:
        if needs_gradient(origin) and not (origin.is_leaf and origin.requires_grad):
            raise Error("a write to this tensor would falsify its gradient; use torch.no_grad()")
        sys.modules["torch"].autograd.graph.increment_version(origin)
    return array if isinstance(array, Tensor) else _import(array, stream)


def device_of(array: Any) -> str:
    """The name of an array's device, found without touching its stream. `cpu` for a capsule."""
    if isinstance(array, Tensor):
        return array.device
    kind, index = array.__dlpack_device__() if hasattr(array, "__dlpack_device__") else (None, 0)
    return f"cuda:{index}" if kind in _DLPACK_CUDA_TYPES else "cpu"


def to_dlpack(tensor: Tensor) -> object:
    """A DLPack 1.1 capsule. Most libraries' `from_dlpack` takes the tensor itself."""
    return tensor.__dlpack__(max_version=_DLPACK_VERSION)


def own_empty(like: Any, shape: Sequence[int]) -> Any | None:
    """An array of the same library, type and device, or None where it offers no writable one."""
    if is_of(like, "torch", "Tensor"):
        return like.new_empty(shape)
    if is_of(like, "numpy", "ndarray"):
        return sys.modules["numpy"].empty(shape, like.dtype)
    if is_of(like, "cupy", "ndarray"):
        with like.device:
            return sys.modules["cupy"].empty(shape, like.dtype)
    return None


def same_kind(tensor: Tensor, like: Any) -> Any:
    """The tensor as an array of the same library as `like`, if that follows the array standard."""
    if hasattr(like, "__array_namespace__"):
        return like.__array_namespace__().from_dlpack(tensor)
    return tensor


def needs_gradient(array: Any) -> bool:
    """Whether autograd follows the array, backward or forward."""
    if not is_of(array, "torch", "Tensor"):
        return False
    torch = sys.modules["torch"]
    if array.requires_grad and torch.is_grad_enabled():
        return True
    return torch.autograd.forward_ad.unpack_dual(array).tangent is not None
