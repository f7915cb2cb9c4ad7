"""A tensor subclass over prepared weights, which any module can have as a parameter.

To PyTorch it is a strided view of a dense array that does not exist. Views only change its
strides. A product recognises from them a whole matrix, its transpose or one expert, and runs on
the packed weights. Any other operator gets the decoded values, so all code stays right.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, Self

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from subtile import Tensor
from subtile._products import Shard
from subtile.torch import _operators
from subtile.torch._operand import FORMATS, Operand, Settings, operand_of, prepare
from subtile.torch._storage import Storage, requantize

aten = torch.ops.aten
#: A size, strides and an offset.
Geometry = tuple[tuple[int, ...], tuple[int, ...], int]


def _whole(shape: tuple[int, ...], is_transposed: bool = False) -> Geometry:
    n, k = shape[-2:]
    size, strides = ((k, n), (1, k)) if is_transposed else ((n, k), (k, 1))
    return (*shape[:-2], *size), (*[n * k] * len(shape[:-2]), *strides), 0


class PackedTensor(torch.Tensor):
    """Frozen. Its `dtype` is only that of the values which it gives when it is decoded."""

    packed: Storage
    geometry: Geometry
    #: Whether it has the weights' own shape and order.
    is_whole: bool

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def __new__(cls, packed: Storage, dtype: torch.dtype, geometry: Geometry) -> Self:
        # The view of an ordinary tensor must not be an inference tensor.
        with torch._C._InferenceMode(False):
            self = torch.Tensor._make_wrapper_subclass(
                cls, *geometry, dtype=dtype, device=packed.handle.device
            )
        self.packed, self.geometry = packed, geometry
        self.is_whole = geometry == _whole(packed.shape)
        return self

    @classmethod
    def parameter(cls, operand: Operand, dtype: torch.dtype, is_transposed: bool = False) -> Any:
        """With `is_transposed`, its last two dimensions are `[K, N]`."""
        geometry = _whole(operand.weights.shape, is_transposed)
        with torch.inference_mode(False):
            return torch.nn.Parameter(cls(Storage.of(operand), dtype, geometry), False)

    @property
    def handle(self) -> torch.Tensor:
        return self.packed.handle

    @property
    def is_transposed(self) -> bool:
        return not self.is_whole and self.geometry == _whole(self.packed.shape, True)

    def dequantize(self) -> torch.Tensor:
        """The values as an ordinary tensor."""
        return self._decode_all().as_strided(*self.geometry)

    def _decode_all(self) -> torch.Tensor:
        values: torch.Tensor = _operators.dequantize(self.handle, [*self.packed.shape], self.dtype)
        return values

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        weights = "traced" if self.packed.operand is None else self.packed.operand.weights.format
        return f"PackedTensor({weights} {list(self.shape)}, {self.dtype}, {self.device})"

    # What it takes in memory, as `get_memory_footprint` and the like compute it.

    def element_size(self) -> Any:
        """The mean bytes of a value."""
        if self.packed.operand is None or self.numel() == 0:
            return super().element_size()
        return self.packed.operand.weights.bytes / math.prod(self.packed.shape)

    @property
    def nbytes(self) -> int:  # type: ignore[override]
        return round(self.numel() * float(self.element_size()))

    # The methods of a tensor that bypass the dispatcher.

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        return self

    @property
    def requires_grad(self) -> bool:
        return False

    @requires_grad.setter
    def requires_grad(self, _: bool) -> None:
        pass

    @property
    def data(self) -> torch.Tensor:
        return self.detach()

    @data.setter
    def data(self, values: torch.Tensor) -> None:
        old = self.packed
        if not isinstance(values, PackedTensor):
            dense = (values.mT if self.is_transposed else values).detach().contiguous()
            source = requantize(dense, old.real.weights.format)
            operand = prepare(source, values.device, old.real.settings)
            values = PackedTensor.parameter(operand, values.dtype, self.is_transposed)
        torch._C.TensorBase.data.__set__(self, values)  # type: ignore[attr-defined]
        self.packed, self.geometry, self.is_whole = values.packed, values.geometry, values.is_whole
        old.notify()

    def share_memory_(self) -> Self:
        return self

    def tolist(self) -> Any:
        return self.dequantize().tolist()

    def numpy(self, *, force: bool = False) -> Any:
        return self.dequantize().numpy(force=force)

    def __dlpack__(self, *args: Any, **kwargs: Any) -> Any:
        raise BufferError("a packed weight has no array to view; call `dequantize()` for a copy")

    def __deepcopy__(self, memo: dict[int, Any]) -> "PackedTensor":
        other = PackedTensor(Storage.of(self.packed.real.clone()), self.dtype, self.geometry)
        memo[id(self)] = _as_parameter(other, isinstance(self, torch.nn.Parameter))
        return memo[id(self)]  # type: ignore[no-any-return]

    def __reduce_ex__(self, protocol: Any) -> Any:
        operand, is_parameter = self.packed.real, isinstance(self, torch.nn.Parameter)
        like = torch.empty(0, dtype=self.dtype, device=self.device)  # It follows `map_location`.
        source = operand.source()
        return rebuild, (
            source,
            like,
            self.geometry,
            (*operand.settings,),
            operand.shard,
            is_parameter,
        )

    # How `torch.compile` and `torch.export` take it apart.

    def __tensor_flatten__(self) -> tuple[list[str], Any]:
        return ["handle"], (self.packed.shape, self.geometry[2], self.dtype)

    @staticmethod
    def __tensor_unflatten__(
        inner: dict[str, torch.Tensor], context: Any, size: Any, strides: Any
    ) -> "PackedTensor":
        handle, (shape, offset, dtype) = inner["handle"], context
        is_real = type(handle) is torch.Tensor and not handle.is_meta
        packed = Storage(shape, handle, operand_of(handle) if is_real else None)
        return PackedTensor(packed, dtype, ((*size,), (*strides,), offset))

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func.namespace == "subtile":
            return func(*tree_map_only(cls, lambda each: each.handle, args), **kwargs)
        if func in _HANDLERS and (result := _HANDLERS[func](*args, **kwargs)) is not None:
            return result
        # Inference mode leaves composite operators, such as `matmul`, whole.
        if (result := func.decompose(*args, **kwargs)) is not NotImplemented:
            return result
        if func.is_view and isinstance(args[0], cls) and func is not aten.view.dtype:
            return _view(func, *args, **kwargs)
        if func._schema.is_mutable:
            return _write(func, args, kwargs)
        read = _outline if _ignores_values(func) else cls.dequantize
        args, kwargs = tree_map_only(cls, read, (args, kwargs))
        return func(*args, **kwargs)


def multiply_by(
    x: torch.Tensor,
    weight: PackedTensor,
    bias: torch.Tensor | None,
    experts: torch.Tensor | None,
    features: int,
    **fused: Any,
) -> torch.Tensor:
    """`multiply` by a whole parameter. Compiled code gets the parameter and not its operand."""
    if _operators.is_compiling():
        return _operators.multiply(x, None, weight, bias, experts, features, **fused)
    operand = weight.packed.operand
    return _operators.multiply(x, operand, weight.handle, bias, experts, features, **fused)


def _as_parameter(tensor: PackedTensor, is_parameter: bool) -> Any:
    return torch.nn.Parameter(tensor, False) if is_parameter else tensor


def rebuild(
    source: Tensor,
    like: torch.Tensor,
    geometry: Geometry,
    settings: Any,
    shard: Shard | None,
    is_parameter: bool,
) -> Any:
    """Stored pickles call it, so its name, module and arguments must stay."""
    packed = Storage.of(prepare(source, like.device, Settings(*settings), shard))
    return _as_parameter(PackedTensor(packed, like.dtype, geometry), is_parameter)


@functools.cache
def _ignores_values(func: Any) -> bool:
    name = func.overloadpacket.__name__
    return bool(name.startswith("new_") or name.endswith("_like"))


def _outline(tensor: PackedTensor) -> torch.Tensor:
    return tensor.handle.new_empty((), dtype=tensor.dtype).expand(tensor.shape)


def _view(func: Any, tensor: PackedTensor, *args: Any, **kwargs: Any) -> Any:
    def with_geometry_of(view: torch.Tensor) -> PackedTensor:
        geometry: Any = ((*view.shape,), view.stride(), view.storage_offset())
        return PackedTensor(tensor.packed, tensor.dtype, geometry)

    outline = torch.empty(tensor.packed.shape, device="meta").as_strided(*tensor.geometry)
    return tree_map_only(torch.Tensor, with_geometry_of, func(outline, *args, **kwargs))


def _write(func: Any, args: Any, kwargs: Any) -> Any:
    """Runs an in-place operator on the decoded values, and packs those that it changed."""
    arguments = func._schema.arguments
    given = dict(zip((each.name for each in arguments), args, strict=False)) | kwargs
    names = [each.name for each in arguments if each.alias_info and each.alias_info.is_write]
    written = tree_leaves([given.get(name) for name in names])
    targets = {id(each): each for each in written if isinstance(each, PackedTensor)}
    if targets and torch.Tag.inplace_view in func.tags:
        raise NotImplementedError(f"{func} would change the shape of a packed tensor in place")
    wholes = {key: target._decode_all() for key, target in targets.items()}
    views = {key: wholes[key].as_strided(*target.geometry) for key, target in targets.items()}

    def decode(tensor: PackedTensor) -> torch.Tensor:
        return views[id(tensor)] if id(tensor) in views else tensor.dequantize()

    args, kwargs = tree_map_only(PackedTensor, decode, (args, kwargs))
    result = func(*args, **kwargs)
    for key, target in targets.items():
        if not torch.equal(wholes[key], target._decode_all()):
            target.packed.write(wholes[key])
    originals = {id(views[key]): target for key, target in targets.items()}
    return tree_map_only(torch.Tensor, lambda each: originals.get(id(each), each), result)


# A handler returns None for a case that it leaves to the general ways above.
_HANDLERS: dict[Any, Callable[..., Any]] = {}


def _handles(*operators: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(handler: Callable[..., Any]) -> Callable[..., Any]:
        _HANDLERS.update(dict.fromkeys(operators, handler))
        return handler

    return register


@_handles(aten.detach.default, aten.alias.default)
def _alias(tensor: PackedTensor) -> PackedTensor:
    return PackedTensor(tensor.packed, tensor.dtype, tensor.geometry)


@_handles(aten.t.default)
def _transpose(tensor: PackedTensor) -> PackedTensor:
    size, strides, offset = tensor.geometry
    return PackedTensor(tensor.packed, tensor.dtype, (size[::-1], strides[::-1], offset))


@_handles(aten._to_copy.default)
def _convert(tensor: PackedTensor, **options: Any) -> PackedTensor | None:
    dtype, packed = options.get("dtype") or tensor.dtype, tensor.packed
    if not (tensor.is_whole or tensor.is_transposed) or dtype not in (*FORMATS, torch.float64):
        return None
    device = tensor.handle.new_empty(0, device=options.get("device")).device
    if device != tensor.device:
        old = packed.real
        packed = Storage.of(prepare(old.source(), device, old.settings, old.shard))
    return PackedTensor(packed.fork(), dtype, tensor.geometry)


@_handles(aten.copy_.default)
def _copy(target: Any, source: Any, non_blocking: bool = False) -> torch.Tensor | None:
    if not (isinstance(target, PackedTensor) and isinstance(source, PackedTensor)):
        return None
    if target.geometry != source.geometry or not (target.is_whole or target.is_transposed):
        return None
    if target.packed is not source.packed:
        target.packed.load(source.packed.real.source())
    return target


def _product(x: torch.Tensor, w: torch.Tensor, bias: Any = None) -> torch.Tensor | None:
    """`x @ w + bias`, if w is one whole packed matrix or expert, either way round."""
    if not isinstance(w, PackedTensor) or isinstance(x, PackedTensor) or x.dtype not in FORMATS:
        return None
    packed, (size, strides, offset) = w.packed, w.geometry
    (n, k), is_stack = packed.shape[-2:], len(packed.shape) == 3
    if n * k == 0 or offset % (n * k):
        return None
    experts = x.new_full(x.shape[:-1], offset // (n * k), dtype=torch.int32) if is_stack else None
    if (size, strides) == ((k, n), (1, k)):
        is_fused = bias is not None and not is_stack and bias.shape == (n,)
        own = bias if is_fused else None
        y = _operators.multiply(x, packed.operand, packed.handle, own, experts, n)
        return y if is_fused or bias is None else y + bias
    if (size, strides) == ((n, k), (k, 1)):
        y = _operators.multiply_transposed(x, packed.handle, experts, k)
        return y if bias is None else y + bias
    return None


@_handles(aten.mm.default)
def _mm(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor | None:
    if isinstance(b, PackedTensor):
        return _product(a, b)
    y = _product(b.t(), a.t())
    return None if y is None else y.t().contiguous()


@_handles(aten.addmm.default)
def _addmm(bias: Any, x: Any, w: Any, *, beta: Any = 1, alpha: Any = 1) -> torch.Tensor | None:
    is_plain = beta == 1 and alpha == 1 and not isinstance(bias, PackedTensor)
    return _product(x, w, bias) if is_plain else None


@_handles(aten.linear.default)
def _linear(x: torch.Tensor, weight: torch.Tensor, bias: Any = None) -> torch.Tensor | None:
    return _addmm(bias, x, weight.t())  # type: ignore[no-any-return]


@_handles(aten.bmm.default)
def _bmm(x: torch.Tensor, w: torch.Tensor) -> torch.Tensor | None:
    """Every expert with rows of its own, as Llama 4 runs them."""
    is_stack = isinstance(w, PackedTensor) and w.is_transposed
    if not is_stack or isinstance(x, PackedTensor) or x.dtype not in FORMATS or len(x) != len(w):
        return None
    packed: Storage = w.packed  # type: ignore[attr-defined]
    experts = torch.arange(len(w), device=x.device)[:, None].expand(x.shape[:2])
    return _operators.multiply(x, packed.operand, packed.handle, None, experts, w.shape[-1])


@_handles(aten.embedding.default)
def _embedding(table: PackedTensor, indices: torch.Tensor, *_: Any) -> torch.Tensor | None:
    if not table.is_whole or table.dim() != 2:
        return None
    rows: torch.Tensor = _operators.gather_rows(table.handle, indices, table.shape[1], table.dtype)
    return rows
