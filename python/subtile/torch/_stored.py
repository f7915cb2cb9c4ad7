"""The packed tensors of a checkpoint on their way through a loader.

A loader stacks experts, joins gate and up, splits q, k and v, reorders rows for RoPE and takes a
rank's share. A `StoredTensor` applies such an operator to the numbers of its rows and columns, and
the rows themselves are gathered once, at the end. Any other operator gets the decoded values.
"""

import itertools
import math
import re
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

import subtile
from subtile import Error, Tensor, _core
from subtile._products import Shard
from subtile.torch._operand import DTYPES, to_torch

aten = torch.ops.aten
_COPIES = {aten.alias.default, aten.clone.default, aten.detach.default}
_RESHAPES = {aten.view.default, aten._unsafe_view.default}
# The operators that act along one dimension, with the place of the argument that names it.
_ALONG_ONE_DIMENSION = {
    aten.cat.default: 1,
    aten.stack.default: 1,
    aten.select.int: 1,
    aten.slice.Tensor: 1,
    aten.split.Tensor: 2,
    aten.split_with_sizes.default: 2,
    aten.squeeze.dim: 1,
    aten.unbind.int: 1,
    aten.unsqueeze.default: 1,
}
# A row's number has its source's place in the high bits.
_ROW_BITS = 40


@dataclass(eq=False)
class Source:
    """A tensor of a checkpoint, and whether a loader has made any use of its values."""

    tensor: Tensor
    is_read: bool = False


class StoredTensor(torch.Tensor):
    """Rows of tensors on the host. Its `dtype` and `device` are where it is bound for."""

    sources: list[Source]
    #: Of the tensor's shape, but with one column: the number of each row.
    rows: torch.Tensor
    #: Those of the sources' columns that it has.
    columns: range
    #: Whether the last two dimensions have been exchanged.
    is_transposed: bool

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def __new__(
        cls,
        sources: list[Source],
        rows: torch.Tensor,
        columns: range,
        dtype: torch.dtype,
        device: Any = "cpu",
        is_transposed: bool = False,
    ) -> Self:
        shape = [*rows.shape[:-1], len(columns)]
        if is_transposed:
            shape[-2:] = shape[-1], shape[-2]
        with torch._C._InferenceMode(False):
            self = torch.Tensor._make_wrapper_subclass(cls, shape, dtype=dtype, device=device)
        self.sources, self.rows, self.columns = sources, rows, columns
        self.is_transposed = is_transposed
        return self

    @classmethod
    def of(cls, source: Source) -> Self:
        *leading, columns = source.tensor.shape
        rows = torch.arange(math.prod(leading), device="cpu").view(*leading, 1)
        return cls([source], rows, range(columns), DTYPES.get(source.tensor.format, torch.float32))

    def changed(self, **changes: Any) -> "StoredTensor":
        names = ("sources", "rows", "columns", "dtype", "device", "is_transposed")
        return StoredTensor(**{name: getattr(self, name) for name in names} | changes)

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        return f"StoredTensor({self.sources[0].tensor.format} {list(self.shape)})"

    @property
    def width(self) -> int:
        """The columns of its sources."""
        return self.sources[0].tensor.shape[-1]

    @property
    def is_quantized_in_file(self) -> bool:
        return any(self.sources[place].tensor.is_quantized for place in self._places())

    def _places(self) -> list[int]:
        places: list[int] = (self.rows >> _ROW_BITS).unique().tolist()
        return places

    def source_starts(self) -> list[int]:
        """Of a stack: the rows of its first matrix at which another source begins."""
        places = self.rows[0, :, 0] >> _ROW_BITS
        return [0, *(places.diff().nonzero()[:, 0] + 1).tolist()]

    def _read(self) -> list[tuple[Tensor, torch.Tensor, torch.Tensor]]:
        """Each source that it uses, with a mask of the rows that it gives, and their numbers."""
        numbers, result = self.rows.flatten(), []
        for place in self._places():
            self.sources[place].is_read = True
            mask = numbers >> _ROW_BITS == place
            result.append((self.sources[place].tensor, mask, numbers[mask] % (1 << _ROW_BITS)))
        return result

    def dequantize(self) -> torch.Tensor:
        columns = slice(self.columns.start, self.columns.stop)
        values = torch.empty(self.rows.numel(), len(self.columns), dtype=self.dtype, device="cpu")
        for tensor, mask, rows in self._read():
            top, bottom = int(rows.min()), int(rows.max()) + 1
            if tensor.is_quantized:
                own = to_torch(tensor, self.dtype).view(-1, self.width)[top:bottom, columns]
            else:
                own = to_torch(tensor.reshape((-1, self.width))[top:bottom, columns])
            own = (own if _is_run(rows) else own[rows - top]).to(self.dtype)
            if len(own) == len(values):
                values = own
            else:
                values[mask] = own
        values = values.reshape(*self.rows.shape[:-1], len(self.columns))
        return (values.mT if self.is_transposed else values).contiguous().to(self.device)

    def collect(self) -> tuple[Tensor, Shard | None]:
        """A packed tensor and the part of it that has these rows, with no value changed.

        Raises if no format holds that.
        """
        used, shape = self._read(), (*self.rows.shape[:-1], self.width)
        cut = (len(shape) - 1, self.columns.start, self.columns.stop)
        shard = None if len(self.columns) == self.width else cut
        tensor, _, rows = used[0]
        if len(used) == 1 and _is_run(rows):
            if shape == tensor.shape:
                return tensor, shard
            if len(shape) == len(tensor.shape) == 2 and shard is None:
                return tensor, (0, int(rows[0]), int(rows[-1]) + 1)

        # Rows that share a scale or a word of zero points can only move together.
        numbers = self.rows.flatten()
        breaks = (numbers.diff() != 1).nonzero()[:, 0] + 1
        starts = numbers[torch.cat([breaks.new_zeros(1), breaks])] % (1 << _ROW_BITS)
        heights = [math.prod(each.shape[:-1]) for each, _, _ in used]
        block = math.gcd(*heights, len(numbers), *breaks.tolist(), *starts.tolist())
        parts, places, count = [], torch.empty_like(numbers), 0
        for tensor, mask, rows in used:
            top, bottom = int(rows.min()) // block, int(rows.max()) // block + 1
            parts.append(_row_major(tensor).reshape((-1, block, self.width))[top:bottom])
            places[mask] = rows // block - top + count
            count += bottom - top
        blocks, order = _concatenate(parts), places[::block]
        if len(order) != count or not _is_run(order):
            blocks = _core.take_rows(blocks, order.tolist())
        return blocks.reshape(shape), shard

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if (result := func.decompose(*args, **kwargs)) is not NotImplemented:
            return result
        if (result := _rearrange(func, args, kwargs)) is not None:
            return result
        args, kwargs = tree_map_only(cls, cls.dequantize, (args, kwargs))
        return func(*args, **kwargs)


def _is_run(numbers: torch.Tensor) -> bool:
    return bool((numbers.diff() == 1).all())


def _concatenate(parts: list[Tensor]) -> Tensor:
    if len(parts) == 1:
        return parts[0]
    if len({each.format for each in parts}) > 1:
        raise Error("their parts differ in format")
    tops = [0, *itertools.accumulate(each.shape[0] for each in parts)]
    whole = subtile.empty((tops[-1], *parts[0].shape[1:]), parts[0].format)
    for part, (top, bottom) in zip(parts, itertools.pairwise(tops), strict=True):
        subtile.copy(whole[top:bottom], part)
    return whole


def _row_major(tensor: Tensor) -> Tensor:
    """GPTQ and AWQ store columns. `quantize` moves their codes to rows, and changes no value."""
    layout = re.fullmatch(r"(?:gptq|awq)(\d+(?:g\d+)?)(.*)", tensor.format)
    if layout is None:
        return tensor
    scales = "".join(re.findall(r"-(?:bf16|f32)", layout[2]))
    rows = subtile.quantize(tensor, f"uint{layout[1]}{scales}")
    if "-gidx" in layout[2] and not torch.equal(to_torch(rows), to_torch(tensor)):
        raise Error("each of their parts has its own order of columns (act-order)")
    return rows


def _rearrange(func: Any, args: Any, kwargs: Any) -> Any:
    """The result of an operator that moves whole rows or cuts columns, or None for any other."""
    inputs = tree_leaves(args[0])
    if not all(isinstance(each, StoredTensor) for each in inputs):
        return None
    first, rank = inputs[0], inputs[0].dim()
    if func in _COPIES or func is aten._to_copy.default:
        return first.changed(**{key: kwargs[key] for key in ("dtype", "device") if kwargs.get(key)})
    exchanged = None
    if func in (aten.t.default, aten.transpose.int) and rank > 1:
        exchanged = {each % rank for each in args[1:] or (0, 1)}
    if exchanged == {rank - 2, rank - 1}:
        return first.changed(is_transposed=not first.is_transposed)
    kinds = {(each.is_transposed, each.columns, each.width) for each in inputs}
    if kinds != {(False, first.columns, first.width)}:
        return None

    rest = [*args[1:]]
    if func in _ALONG_ONE_DIMENSION:
        place = _ALONG_ONE_DIMENSION[func]
        rank += func in (aten.stack.default, aten.unsqueeze.default)
        keeps_rows = (args[place] if place < len(args) else 0) % rank != rank - 1
        if func is aten.slice.Tensor and not keeps_rows:
            columns = first.columns[slice(*[*args[2:], None, None][:3])]
            return first.changed(columns=columns) if columns.step == 1 else None
    elif func in _RESHAPES:
        keeps_rows = args[1][-1:] == [first.shape[-1]]
        rest = [[*args[1][:-1], 1]]
    elif func is aten.squeeze.default and first.shape[-1] > 1:
        return first.changed(rows=first.rows.squeeze()[..., None])
    elif func is aten.index.Tensor:
        keeps_rows = len(args[1]) == 1 and rank > 1 and args[1][0].dim() == 1
        rest = [[args[1][0].cpu()]] if keeps_rows else rest
    else:
        keeps_rows = exchanged is not None and rank - 1 not in exchanged
    if not keeps_rows:
        return None

    places: dict[Source, int] = {}

    def renumber(tensor: StoredTensor) -> torch.Tensor:
        new = [places.setdefault(each, len(places)) for each in tensor.sources]
        high = tensor.rows.new_tensor(new)[tensor.rows >> _ROW_BITS] << _ROW_BITS
        return (high + tensor.rows % (1 << _ROW_BITS)).contiguous()

    rows = func(tree_map_only(StoredTensor, renumber, args[0]), *rest, **kwargs)
    return tree_map_only(
        torch.Tensor, lambda each: first.changed(sources=[*places], rows=each), rows
    )
