"""What a packed tensor and its views share, and the ways in which it is rewritten."""

import warnings
import weakref
from typing import Protocol

import torch

import subtile
from subtile import Error, Tensor
from subtile.torch._operand import FORMATS, Operand, make_handle, prepare


class Watcher(Protocol):
    def refresh(self) -> None: ...


class Storage:
    """Weights `[N, K]` or `[E, N, K]`. While a graph is traced, there is only a fake handle."""

    def __init__(
        self, shape: tuple[int, ...], handle: torch.Tensor, operand: Operand | None
    ) -> None:
        self.shape, self.handle, self.operand = shape, handle, operand
        #: Whatever keeps the operand or the handle, and must learn of a new one.
        self.watchers: weakref.WeakSet[Watcher] = weakref.WeakSet()
        self._sharers = weakref.WeakSet([self])

    @staticmethod
    def of(operand: Operand) -> "Storage":
        return Storage(operand.weights.shape, make_handle(operand), operand)

    @property
    def real(self) -> Operand:
        if self.operand is None:
            raise Error("packed weights cannot be copied or written inside a traced graph")
        return self.operand

    def fork(self) -> "Storage":
        """A copy that shares the weights until either is written, as a change of dtype makes."""
        other = Storage(self.shape, self.handle, self.operand)
        other._sharers = self._sharers
        self._sharers.add(other)
        return other

    def notify(self) -> None:
        for watcher in list(self.watchers):
            watcher.refresh()

    def load(self, source: Tensor) -> None:
        """Takes a tensor of any format, in place if its layout is that of the weights."""
        old = self.real
        shape = self.shape if old.whole is None else old.whole.shape
        if source.shape != shape:
            raise Error(f"it is {list(source.shape)}, but the layer is {list(shape)}")
        new = prepare(source, self.handle.device, old.settings, old.shard)
        try:
            if len(self._sharers) > 1:
                raise Error("a copy of them in another dtype is still in use")
            old.weights.reload(new.weights)
        except Error as error:
            if old.is_captured:
                raise Error(
                    f"a CUDA graph has captured these weights, which must stay in place: {error}"
                ) from None
            self._sharers.remove(self)
            self._sharers = weakref.WeakSet([self])
            self.operand, self.handle = new, make_handle(new)
            self.notify()
        else:
            old.whole = new.whole

    def write(self, values: torch.Tensor) -> None:
        """Takes dense values, such as those of a merged adapter."""
        if self.real.whole is not None:
            raise Error("a shard's weights cannot be written; load the whole tensor instead")
        self.load(requantize(values, self.real.weights.format))


def requantize(values: torch.Tensor, old_format: str) -> Tensor:
    """Rounded to the old 4-bit grid again, a small change to a weight would be lost altogether."""
    if old_format in FORMATS.values():
        return subtile.quantize(values, old_format)
    format = "q8_0" if values.shape[-1] % 32 == 0 else "int8g32"
    if format != old_format:
        warnings.warn(
            f"{old_format} weights were written, and are now {format}, which keeps small changes",
            stacklevel=1,  # One place, so that it is shown once for a whole model.
        )
    return subtile.quantize(values, format)
