"""Devices, streams and threads."""

from subtile import _core, _streams


def devices() -> list[str]:
    """The name of every usable device, the fastest first."""
    return _core.devices()


def formats() -> list[str]:
    """Every format with a fixed name, and one member of each family such as `int4g128`."""
    return _core.formats()


def synchronize(device: object, stream: int | None = None) -> None:
    """Waits until all work on the stream is done. Zero is the device's default stream.

    Without a stream it waits for that one and for PyTorch's current one.
    """
    if stream is None:
        _streams.wait_for_current(str(device))
    _core.synchronize(str(device), stream or 0)


def threads() -> int:
    """How many threads host work uses."""
    return _core.threads()


def set_threads(count: int) -> None:
    """Sends host work to the library's own pool of so many threads. Zero means every core."""
    _core.set_threads(count)
