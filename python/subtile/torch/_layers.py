"""Modules over prepared weights."""

import contextlib
import copy
from collections.abc import Callable
from typing import Any, ClassVar, Self

import torch

import subtile
from subtile import Array, Error, Tensor, Weights, _core, _files
from subtile._products import Activations, Shard
from subtile.torch import _operators

_STATE_KEY = "packed_weight"
# A pickle holds a layer's attributes, under its class's name in this module. Raise this when their
# meaning changes, and have `__setstate__` translate the older ones.
_PICKLE_VERSION = 1
# These run on every eager call, so they are looked up once.
_is_compiling = torch.compiler.is_compiling
_count_dispatch_modes = torch._C._len_torch_dispatch_stack
_is_transformed = torch._C._are_functorch_transforms_active
_tracing_state = torch._C._get_tracing_state


def to_torch(array: Array) -> torch.Tensor:
    """A copy of any array's values. PyTorch has no read-only tensors, so a view would not do."""
    tensor = subtile.from_dlpack(array)
    if tensor.is_quantized:
        return torch.from_dlpack(subtile.dequantize(tensor))
    return torch.from_dlpack(_files.owned_copy(tensor, tensor.device))


def _source_of(weight: Array, format: str | None) -> Tensor:
    tensor = subtile.from_dlpack(weight)
    packed = tensor if format is None else subtile.quantize(tensor, format)
    # An array of another library may be written later, and the weights would not follow.
    is_borrowed = not isinstance(weight, Tensor) and packed.format == tensor.format
    return _files.owned_copy(packed) if is_borrowed else subtile.to(packed, "cpu")


class PackedModule(torch.nn.Module):
    """Frozen weights in two forms: prepared on the module's device, and packed on the host.

    A prepared layout belongs to one device and one release, so all that moves or saves the module
    starts from the packed form. For a loaded tensor that is only a view of its file.
    """

    _LAYOUT: ClassVar[tuple[str, ...]]
    handle: torch.Tensor
    bias: torch.nn.Parameter | None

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
        super().__init__()
        whole = subtile.from_dlpack(weight)
        if len(whole.shape) != len(self._LAYOUT):
            layout = ", ".join(self._LAYOUT)
            raise Error(f"{type(self).__name__} takes weights [{layout}], not {list(whole.shape)}")
        self.source = _source_of(weight, format)
        self.shard = shard
        self._settings = (activations, batch_invariant)
        self._bind(self._prepare(self.source, device or whole.device))
        self.out_features, self.in_features = self.weights.shape[-2:]

        parameter = None
        if bias is not None:
            values = to_torch(bias).to(self.handle.device)
            if values.shape != self.weights.shape[:-1]:
                shapes = f"{list(values.shape)}, but the weights are {list(self.weights.shape)}"
                raise Error(f"the bias is {shapes}")
            parameter = torch.nn.Parameter(values, requires_grad=False)
        self.register_parameter("bias", parameter)

    @property
    def weights(self) -> Weights:
        """The prepared weights."""
        return self._operand.weights

    def _prepare(self, source: Tensor, device: torch.device | str) -> Weights:
        # PyTorch's plain `cuda` is the current card, and ours is the first.
        return subtile.prepare(source, torch.empty(0, device=device).device, shard=self.shard)

    def _bind(self, weights: Weights) -> None:
        activations, batch_invariant = self._settings
        options = _core.Options(activations, batch_invariant=batch_invariant)
        self._operand = _operators.Operand(weights, options)
        self.register_buffer("handle", _operators.make_handle(self._operand), persistent=False)

    def _multiply(self, x: torch.Tensor, experts: torch.Tensor | None) -> torch.Tensor:
        bias = self._parameters["bias"]
        # The dispatcher costs more than a small product, so it is left out where nothing watches.
        if (
            _is_compiling()
            or type(x) is not torch.Tensor
            or x.requires_grad
            or (bias is not None and bias.requires_grad)
            or _count_dispatch_modes()
            or _is_transformed()
            or _tracing_state()
        ):
            y: torch.Tensor = _operators.linear(x, self.handle, bias, experts, self.out_features)
            return y
        return _operators.multiply(x, self._operand, bias, experts, self.out_features)

    def extra_repr(self) -> str:
        shape = list(self.weights.shape)
        return f"{self.weights.format} {shape}, bias={self.bias is not None}"

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Self:
        handle = self.handle
        device = fn(torch.empty(0, dtype=handle.dtype, device=handle.device)).device
        if device != handle.device:
            self._bind(self._prepare(self.source, device))
        # Whatever else `fn` does, such as sharing memory, would change the handle's address.
        handle = self.handle
        self._buffers["handle"] = None
        try:
            super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        finally:
            self._buffers["handle"] = handle
        return self

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        data = bytearray(_files.to_bytes(self.source))
        destination[prefix + _STATE_KEY] = torch.frombuffer(data, dtype=torch.uint8)
        super()._save_to_state_dict(destination, prefix, keep_vars)

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        key = prefix + _STATE_KEY
        if key not in state_dict:
            missing_keys.append(key)
        else:
            try:
                self._replace(_files.from_bytes(state_dict[key].cpu().contiguous().numpy().data))
            except Error as error:
                error_msgs.append(f"{key}: {error}")
        rest = {name: value for name, value in state_dict.items() if name != key}
        super()._load_from_state_dict(
            rest, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs
        )

    def _replace(self, source: Tensor) -> None:
        if source.shape != self.source.shape:
            raise Error(f"it is {list(source.shape)}, but the layer is {list(self.source.shape)}")
        weights = self._prepare(source, self.weights.device)
        if source.format == self.source.format:
            # In place, so that a captured CUDA graph stays valid. It fails if the layouts differ,
            # as when only one of the two is in act-order.
            with contextlib.suppress(Error):
                self.weights.reload(weights)
                weights = self.weights
        if weights is not self.weights:
            self._bind(weights)
        self.source = source

    def __getstate__(self) -> dict[str, Any]:
        state: dict[str, Any] = super().__getstate__()  # type: ignore[no-untyped-call]
        kept = {name: value for name, value in state.items() if name != "_operand"}
        return kept | {"_pickle_version": _PICKLE_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if (version := state["_pickle_version"]) != _PICKLE_VERSION:
            raise Error(f"the layer was pickled in form {version}, which needs a later subtile")
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        # The saved handle names nothing, but `torch.load` has put it on the right device.
        self._bind(self._prepare(self.source, self.handle.device))

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        other = memo[id(self)] = type(self).__new__(type(self))
        memo.setdefault(id(self.source), self.source)  # Never written, so it can be shared.
        other.__dict__.update(copy.deepcopy(self.__getstate__(), memo))
        other._bind(self.weights.clone())
        return other


class Linear(PackedModule):
    """`x @ W.T + bias` over frozen weights `[N, K]` of any format.

    `weight` is a `subtile.Tensor` or any array; with `format` it is quantised first. The layer is
    on `device`, or else on the weight's.
    """

    _LAYOUT = ("N", "K")

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self._multiply(x, None)


class Experts(PackedModule):
    """Frozen weights `[E, N, K]`, of which each row of x chooses its own. Made as a `Linear` is."""

    _LAYOUT = ("E", "N", "K")

    def forward(self, x: torch.Tensor, experts: torch.Tensor) -> torch.Tensor:
        """`x[..., K]` and indices `[...]` give `[..., N]`; indices `[..., T]` give `[..., T, N]`.

        An index that names no expert gives a row of zeros.
        """
        return self._multiply(x, experts)
