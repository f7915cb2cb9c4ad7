"""The streams and cached memory of PyTorch and CuPy. Neither library is imported here.

Each call behaves as one of PyTorch's own would: it follows the work on the current stream, and
later work on that stream follows it.
"""

import sys
from collections.abc import Callable
from typing import Any, TypeVar

from subtile import _core
from subtile._core import Error, Tensor, Weights

Result = TypeVar("Result")


def is_of(array: object, library: str, name: str) -> bool:
    """Whether the array is a `library.name`, if that library has been imported at all."""
    module = sys.modules.get(library)
    return module is not None and isinstance(array, getattr(module, name))


def _pytorch_stream(device: str) -> int:
    """PyTorch's current stream for the device. Zero, the default stream, where it has none."""
    torch = sys.modules.get("torch")
    if torch is None or not device.startswith("cuda") or not torch.cuda.is_initialized():
        return 0
    # PyTorch's plain `cuda` is the current card, and ours is the first.
    return int(torch.cuda.current_stream(int(device.partition(":")[2] or 0)).cuda_stream)


def current_stream(array: Any) -> int | None:
    """The stream that the array's library is using for its device. None if it has no such thing."""
    if is_of(array, "torch", "Tensor") and array.is_cuda:
        return int(sys.modules["torch"].cuda.current_stream(array.device).cuda_stream)
    if is_of(array, "cupy", "ndarray"):
        return int(sys.modules["cupy"].cuda.get_current_stream(array.device.id).ptr)
    return None


def stream_for(device: str, *arrays: object) -> int:
    """Where a call on the device goes: the stream of the first array with one, else PyTorch's."""
    if device.startswith("cuda"):
        for array in arrays:
            if (stream := current_stream(array)) is not None:
                return stream
    return _pytorch_stream(device)


def wait_for_current(device: str) -> None:
    """Waits for PyTorch's current stream, unless that is the default one."""
    if stream := _pytorch_stream(device):
        _core.synchronize(device, stream)


def wait_for_others(device: str, stream: int, *arrays: object) -> None:
    """Waits for the stream, unless every array's library frees and writes in order with it.

    Otherwise that library could reuse the memory while queued work still reads it.
    """
    foreign = [array for array in arrays if array is not None and not isinstance(array, Tensor)]
    if device != "cpu" and any(current_stream(array) != stream for array in foreign):
        _core.synchronize(device, stream)


def with_cached_memory(call: Callable[..., Result], *arguments: Any) -> Result:
    """`call(*arguments)`, for which the memory that PyTorch and CuPy hold unused counts as free.

    The library allocates before it writes, so a call that found no memory can be repeated.
    """
    try:
        return call(*arguments)
    except Error as error:
        if "CUDA" not in str(error) or "out of memory" not in str(error):
            raise
    if torch := sys.modules.get("torch"):
        torch.cuda.empty_cache()
    if cupy := sys.modules.get("cupy"):
        cupy.get_default_memory_pool().free_all_blocks()
    return call(*arguments)


def run_in_order(call: Callable[..., Result], *arguments: Any) -> Result:
    """Runs a call that takes no stream, after the current stream's work and to its end.

    It finds the devices in those arguments that are a `Tensor`, `Weights` or a list of them.
    """
    flat = [one for each in arguments for one in (each if isinstance(each, list) else [each])]
    devices = {one.device for one in flat if isinstance(one, Tensor | Weights)} - {"cpu"}
    for device in devices:
        wait_for_current(device)
    result = with_cached_memory(call, *arguments)
    for device in devices:
        _core.synchronize(device, 0)
    return result
