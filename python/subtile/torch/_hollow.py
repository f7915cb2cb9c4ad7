"""A parameter without memory, which an engine's own loader fills with one rank's share.

A loader narrows a parameter and a checkpoint's tensor, and copies the one into the other. A
`HollowTensor` only notes what was copied to which of its rows. Afterwards those parts are prepared,
each in its own format, so nothing here needs to know how the engine shards or merges its layers.
"""

import math
import warnings
from collections import defaultdict
from typing import Any, Self

import torch
from torch.utils._pytree import tree_map_only

import subtile
from subtile import Error, Weights, _core
from subtile.torch._operand import Operand, Settings, prepare
from subtile.torch._stored import StoredTensor
from subtile.torch._tensor import PackedTensor

aten = torch.ops.aten
# Groups and blocks divide this, so columns that are cut here quantise as they do in the whole.
_GROUP_COLUMNS = 256


class Parts:
    """What has been written to weights `[N, K]` or `[E, N, K]`."""

    def __init__(self, shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> None:
        self.shape, self.dtype, self.device = shape, dtype, device
        #: By a range of the N rows, and then by expert: the values, or None for zeros.
        self.written: dict[range, dict[int, torch.Tensor | None]] = defaultdict(dict)

    def write(self, outline: torch.Tensor, values: torch.Tensor | None) -> None:
        """`outline` is a view of a meta tensor of the weights' shape."""
        n, k = self.shape[-2:]
        if outline.numel() == 0:
            return
        if values is not None and values.shape != outline.shape:
            raise Error(f"{[*values.shape]} cannot be loaded into weights {[*outline.shape]}")
        if outline.dim() > 2:
            for index, each in enumerate(outline):
                self.write(each, None if values is None else values[index])
            return
        expert, top = divmod(int(outline.storage_offset()) // k, n)
        is_whole = outline.dim() == 2 and outline.shape[1] == k and outline.is_contiguous()
        if not is_whole or top + len(outline) > n:
            raise Error(f"packed weights {[*self.shape]} can only be loaded in runs of whole rows")
        self.written[range(top, top + len(outline))][expert] = values

    def finish(self, format: str | None, settings: Settings) -> torch.nn.Parameter:
        """Packed if any part is packed in its file, or with `format`. It can be called once.

        Dense experts are prepared too, since only prepared weights take a choice of experts.
        """
        bands = [self._band(rows) for rows in self._ranges()]
        self.written.clear()
        if format is None and len(self.shape) == 2 and not any(map(_is_packed, bands)):
            whole = torch.cat([self._dense(each) for each in bands], -2)
            return torch.nn.Parameter(whole, requires_grad=False)
        parts = [self._prepare(each, format, settings) for each in bands]
        weights = parts[0] if len(parts) == 1 else subtile.group(parts)
        parameter: torch.nn.Parameter = PackedTensor.parameter(
            Operand(weights, settings), self.dtype
        )
        return parameter

    def _ranges(self) -> list[range]:
        ranges, end = sorted(self.written, key=lambda rows: rows.start), 0
        for rows in ranges:
            if rows.start != end or len(self.written[rows]) != math.prod(self.shape[:-2]):
                break
            end = rows.stop
        else:
            if end == self.shape[-2]:
                return ranges
        raise Error(f"the checkpoint has no tensor for its rows from {end} on")

    def _band(self, rows: range) -> torch.Tensor:
        zeros = torch.zeros((), dtype=self.dtype, device="cpu").expand(len(rows), self.shape[-1])
        written = self.written[rows]
        values = [zeros if (each := written[key]) is None else each for key in sorted(written)]
        return values[0] if len(self.shape) == 2 else torch.stack(values)

    def _dense(self, values: torch.Tensor) -> torch.Tensor:
        values = values.dequantize() if isinstance(values, StoredTensor) else values
        return values.to(self.device, self.dtype).contiguous()

    def _prepare(self, values: Any, format: str | None, settings: Settings) -> Weights:
        source, shard = None, None
        if _is_packed(values):
            try:
                if values.is_transposed:
                    raise Error("they were quantised along their outputs")
                source, shard = values.collect()
            except Error as error:
                warnings.warn(f"some packed weights are kept dense: {error}", stacklevel=1)
                format = None
        if source is None and format is not None and _width(values) % _core.block_size(format):
            warnings.warn(
                f"layers of {_width(values)} inputs stay dense, since they do not fit {format}",
                stacklevel=1,
            )
            format = None
        if source is None and format is not None:
            if isinstance(values, StoredTensor) and not values.is_transposed:
                own = values.columns
                start = own.start // _GROUP_COLUMNS * _GROUP_COLUMNS
                stop = min(math.ceil(own.stop / _GROUP_COLUMNS) * _GROUP_COLUMNS, values.width)
                values = values.changed(columns=range(start, stop))
                if values.columns != own:
                    shard = (values.dim() - 1, own.start - start, own.stop - start)
            source = subtile.quantize(self._dense(values), format)
        if source is None:
            source = subtile.from_dlpack(self._dense(values))
        if shard is None:
            return prepare(source, self.device, settings).weights
        return subtile.prepare(source, self.device, shard=shard)


def _width(values: torch.Tensor) -> int:
    """The inputs of the whole layer, of which these may be a share."""
    is_share = isinstance(values, StoredTensor) and not values.is_transposed
    return values.width if is_share else values.shape[-1]  # type: ignore[attr-defined]


def _is_packed(values: torch.Tensor) -> bool:
    return isinstance(values, StoredTensor) and values.is_quantized_in_file


class HollowTensor(torch.Tensor):
    """It can be viewed, copied into and zeroed, but not read."""

    parts: Parts
    outline: torch.Tensor

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def __new__(cls, parts: Parts, outline: torch.Tensor) -> Self:
        geometry = outline.shape, outline.stride(), outline.storage_offset()
        with torch._C._InferenceMode(False):
            self = torch.Tensor._make_wrapper_subclass(
                cls, *geometry, dtype=parts.dtype, device=parts.device
            )
        self.parts, self.outline = parts, outline
        return self

    @classmethod
    def parameter(cls, shape: tuple[int, ...], dtype: torch.dtype) -> Any:
        """On the default device, as `torch.empty` would be."""
        parts = Parts(shape, dtype, torch.empty(0).device)
        return torch.nn.Parameter(cls(parts, torch.empty(shape, dtype=dtype, device="meta")), False)

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        return f"HollowTensor({list(self.shape)})"

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs, (own, *rest) = kwargs or {}, args
        if (result := func.decompose(*args, **kwargs)) is not NotImplemented:
            return result
        if isinstance(own, cls):
            if func.is_view:
                views = func(own.outline, *rest, **kwargs)
                return tree_map_only(torch.Tensor, lambda each: cls(own.parts, each), views)
            if func is aten._to_copy.default and kwargs.get("device") == torch.device("meta"):
                return torch.empty_like(own.outline)
            is_zeroed = func is aten.zero_.default or (func is aten.fill_.Scalar and rest == [0])
            if is_zeroed or func is aten.copy_.default:
                own.parts.write(own.outline, None if is_zeroed else rest[0])
                return own
        raise Error(f"this model's loader applies {func} to a weight, which is to be packed")
