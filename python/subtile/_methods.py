"""The methods of `Tensor` and `Weights` that know of other libraries. `_core.pyi` lists them."""

import sys
from collections.abc import Callable
from functools import partialmethod
from typing import Any

from subtile import _arrays, _streams
from subtile._core import Tensor, Weights

# The bindings' classes, whose private methods have no stubs.
_tensor: Any = Tensor
_weights: Any = Weights


def _view(tensor: Tensor, native: Callable[..., Tensor], *arguments: Any, **named: Any) -> Tensor:
    return _arrays.inherit_origin(native(tensor, *arguments, **named), tensor)


def _export(
    tensor: Tensor,
    *,
    stream: int | None = None,
    max_version: tuple[int, int] | None = None,
    dl_device: tuple[int, int] | None = None,
    copy: bool | None = None,
) -> Any:
    is_view = not copy and dl_device in (None, tensor.__dlpack_device__())
    if not is_view or stream not in (_arrays.NO_WAITING, _streams.stream_for(tensor.device)):
        _streams.wait_for_current(tensor.device)
    return _streams.with_cached_memory(
        _tensor._export, tensor, stream, max_version, dl_device, copy
    )


def _to_numpy(tensor: Tensor, dtype: Any = None, copy: bool | None = None) -> Any:
    import numpy  # Only NumPy calls this.

    array = numpy.from_dlpack(tensor, copy=False) if copy is False else numpy.from_dlpack(tensor)
    return numpy.array(array, dtype, copy=copy)


def _show(tensor: Tensor) -> str:
    text: str = _streams.run_in_order(_tensor._show, tensor)
    return text


def _clone(weights: Weights) -> Weights:
    result: Weights = _streams.run_in_order(_weights._clone, weights)
    return result


def _slice(weights: Weights, dimension: int, start: int, stop: int) -> Weights:
    result: Weights = _streams.run_in_order(_weights._slice, weights, dimension, start, stop)
    return result


def _reload(weights: Weights, source: Any, stream: int | None = None) -> None:
    if stream is None:
        stream = _streams.stream_for(weights.device, source)
    values = source if isinstance(source, Weights) else _arrays.read(source)
    if values.device != weights.device:
        _streams.wait_for_current(values.device)
    _streams.with_cached_memory(_weights._reload, weights, values, stream)
    # Autograd saves this tensor in place of a layer's weights, and must learn that they changed.
    if "_handle" in vars(weights) and (handle := vars(weights)["_handle"]()) is not None:
        sys.modules["torch"].autograd.graph.increment_version(handle)


for _name in ("permute", "reshape", "broadcast", "__getitem__"):
    setattr(Tensor, _name, partialmethod(_view, getattr(Tensor, _name)))
_tensor.__dlpack__, _tensor.__array__, _tensor.__repr__ = _export, _to_numpy, _show
_weights.clone, _weights.slice, _weights.reload = _clone, _slice, _reload
