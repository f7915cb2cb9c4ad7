"""Devices, streams and threads."""

from subtile import _core


def devices() -> list[str]:
    """The name of every usable device, the fastest first."""
    return _core.devices()


def formats() -> list[str]:
    """Every format with a fixed name, and one member of each family such as `int4g128`."""
    return _core.formats()


def synchronize(device: object, stream: int = 0) -> None:
    """Waits until all work on the stream is done. Zero is the device's default stream."""
    _core.synchronize(str(device), stream)


def threads() -> int:
    """How many threads host work uses."""
    return _core.threads()


def set_threads(count: int) -> None:
    """Sends host work to the library's own pool of so many threads. Zero means every core."""
    _core.set_threads(count)
