"""Modules over prepared weights."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, Self

import torch

import subtile
from subtile import Array, Error, Tensor, Weights, _files
from subtile._products import Activations, Shard
from subtile.torch import _state
from subtile.torch._group import Group
from subtile.torch._operand import DTYPES, Settings, prepare, to_torch
from subtile.torch._operators import is_compiling, is_exporting, multiply
from subtile.torch._tensor import PackedTensor

if TYPE_CHECKING:
    from subtile.torch._fusion import SharedInput

# A pickle holds a layer's attributes, under its class's name in this module. Raise this when their
# meaning changes, and have `__setstate__` translate the older ones.
_PICKLE_VERSION = 2


class PackedModule(torch.nn.Module):
    """A module whose `weight` is a `PackedTensor`, and whose calls skip the dispatcher."""

    _LAYOUT: ClassVar[tuple[str, ...]]
    weight: Any
    bias: Any

    def __init__(
        self,
        weight: Array,
        bias: Array | None = None,
        *,
        format: str | None = None,
        device: torch.device | str | None = None,
        activations: Activations = "exact",
        batch_invariant: bool = False,
        shard: Shard | None = None,
    ) -> None:
        torch.nn.Module.__init__(self)  # That of `torch.nn.Linear` would make dense weights.
        device = device or getattr(weight, "device", None)
        if isinstance(weight, PackedTensor):
            weight = weight.packed.real.source() if weight.is_whole else weight.dequantize()
        given = subtile.from_dlpack(weight.resolve_neg() if torch.is_tensor(weight) else weight)
        if len(given.shape) != len(self._LAYOUT):
            layout = ", ".join(self._LAYOUT)
            raise Error(f"{type(self).__name__} takes weights [{layout}], not {list(given.shape)}")
        source = given if format is None else subtile.quantize(given, format)
        if shard is not None and not isinstance(weight, Tensor) and source.format == given.format:
            source = _files.owned_copy(source)  # A shard keeps it, and its owner may write it.
        place = device if isinstance(device, str | torch.device) else given.device
        operand = prepare(source, place, Settings(activations, batch_invariant), shard)
        self.weight = PackedTensor.parameter(operand, DTYPES.get(given.format, torch.float32))
        self.out_features, self.in_features = self.weight.shape[-2:]

        parameter = None
        if bias is not None:
            values = to_torch(bias).to(self.weight.device)
            if values.shape != self.weight.shape[:-1]:
                shapes = f"{list(values.shape)}, but the weights are {list(self.weight.shape)}"
                raise Error(f"the bias is {shapes}")
            parameter = torch.nn.Parameter(values, requires_grad=False)
        self.register_parameter("bias", parameter)
        self.attach()

    def attach(self) -> None:
        """Completes a module whose parameters are in place."""
        self._group = Group([self._parameters])
        _state.add_hooks(self)

    @property
    def weights(self) -> Weights:
        """The prepared weights."""
        return self.weight.packed.real.weights  # type: ignore[no-any-return]

    @property
    def source(self) -> Tensor:
        """The packed tensor, made anew on the host."""
        return self.weight.packed.real.source()  # type: ignore[no-any-return]

    def _multiply(self, x: torch.Tensor, experts: torch.Tensor | None) -> torch.Tensor | None:
        """None if `weight` has been replaced by a dense or a computed one."""
        parameters = self._parameters
        # Given the dict itself, PyTorch 2.13 guards the weight in Python on every compiled step.
        if "weight" not in [*parameters]:
            return None
        bias = parameters["bias"] if "bias" in parameters else self.bias  # noqa: SIM401 (speed)
        if is_compiling() and not is_exporting():
            handle = self._group.handle
            if handle is None:
                return None
            return multiply(x, None, handle, bias, experts, self._group.features)
        weight = parameters["weight"]
        if not isinstance(weight, PackedTensor) or not weight.is_whole:
            return None
        if is_compiling():  # An exported program holds the parameter itself, and can be saved.
            return multiply(x, None, weight, bias, experts, weight.shape[-2])
        packed = weight.packed
        return multiply(x, packed.operand, packed.handle, bias, experts, packed.shape[-2])

    def _refresh(self) -> None:
        if "_group" in vars(self):
            self._group.refresh()

    def register_parameter(self, name: str, param: torch.nn.Parameter | None) -> None:
        old = self._parameters.get(name)
        super().register_parameter(name, param)
        self._refresh()
        if isinstance(old, PackedTensor):
            old.packed.notify()

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Self:
        storages = self._group.storages
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        self._refresh()
        for storage in storages:
            storage.notify()
        return self

    def extra_repr(self) -> str:
        operand = self._group.operand
        format = "dense" if operand is None else operand.weights.format
        return f"{format} {list(self.weight.shape)}, bias={self.bias is not None}"

    def __getstate__(self) -> dict[str, Any]:
        state: dict[str, Any] = super().__getstate__()  # type: ignore[no-untyped-call]
        return state | {"_pickle_version": _PICKLE_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if (version := state["_pickle_version"]) > _PICKLE_VERSION:
            raise Error(f"the layer was pickled in form {version}, which needs a later subtile")
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        if version == 1:
            # That handle names nothing, but `torch.load` has put it on the right device.
            device = self._buffers.pop("handle").device  # type: ignore[union-attr]
            source, settings, shard = map(vars(self).pop, ["source", "_settings", "shard"])
            operand = prepare(source, device, Settings(*settings), shard)
            self._parameters["weight"] = PackedTensor.parameter(operand, torch.float32)
            self.attach()


class Linear(PackedModule, torch.nn.Linear):
    """`x @ W.T + bias` over frozen weights `[N, K]` of any format.

    `weight` is a `subtile.Tensor` or any array; with `format` it is quantised first. The layer is
    on `device`, or else on the weight's.
    """

    _LAYOUT = ("N", "K")
    #: The layers that have the same x, and this one's place among them.
    shared_input: "tuple[SharedInput, int] | None" = None

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if self.shared_input is not None:
            layers, index = self.shared_input
            if (y := layers.output(index, x)) is not None:
                return y
        y = self._multiply(x, None)
        return torch.nn.functional.linear(x, self.weight, self.bias) if y is None else y


class Experts(PackedModule):
    """Frozen weights `[E, N, K]`, of which each row of x chooses its own. Made as a `Linear` is."""

    _LAYOUT = ("E", "N", "K")

    def forward(self, x: torch.Tensor, experts: torch.Tensor) -> torch.Tensor:
        """`x[..., K]` and indices `[...]` give `[..., N]`; indices `[..., T]` give `[..., T, N]`.

        An index that names no expert gives a row of zeros.
        """
        y = self._multiply(x, experts)
        if y is None:
            raise Error("the weight of these `Experts` has been replaced by one that is not packed")
        return y
