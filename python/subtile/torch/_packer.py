"""Puts packed parameters into a model, whose modules stay the objects that they were."""

import itertools
import warnings
from collections import defaultdict
from collections.abc import Collection
from typing import Any

import torch

import subtile
from subtile import Error, Tensor
from subtile._products import Activations
from subtile.torch import _fusion, _state
from subtile.torch._layers import Linear
from subtile.torch._operand import Settings, prepare, to_torch
from subtile.torch._selection import Matrix, find_matrices, select
from subtile.torch._split import SplitStack, part_name, split_stacks
from subtile.torch._stored import StoredTensor
from subtile.torch._tensor import PackedTensor


class Packer:
    """Turns the values of a model's parameters, one at a time, into what the model keeps."""

    def __init__(
        self,
        model: torch.nn.Module,
        format: str | None,
        skip: Collection[str] | None,
        embeddings: bool,
        activations: Activations,
    ) -> None:
        self.format, self.settings = format, Settings(activations)
        self.matrices = find_matrices(model)
        #: Why each layer stays dense that the user did not ask to.
        self.dense: dict[str, str] = {}
        self.chosen = {} if format is None else select(model, format, skip, embeddings, self.dense)
        #: A loader takes only tensors, so these wait for `finish`.
        self._split_stacks: dict[str, SplitStack] = {}

    def pack(self, name: str, values: torch.Tensor, dtype: torch.dtype, device: Any) -> Any:
        """A `PackedTensor`, a dense tensor, or a placeholder that `finish` replaces."""
        matrix, source = self.matrices.get(name), None
        if isinstance(values, StoredTensor) and matrix is not None and values.numel():
            try:
                source = _gather(values, matrix)
            except Error as error:
                if stack := self._split(values, matrix, dtype, device):
                    self._split_stacks[name] = stack
                    return torch.zeros((), dtype=dtype, device=device).expand(values.shape)
                self.dense[matrix.label] = f"no one packed tensor holds their values ({error})"
        if isinstance(values, StoredTensor) and source is None:
            values = values.to(dtype=dtype).dequantize()
        if source is None and name in self.chosen:
            rows = values.detach().to(device).resolve_neg()
            rows = rows.mT if self.chosen[name].is_transposed else rows
            source = subtile.quantize(rows.contiguous(), str(self.format))
        if source is None or matrix is None:
            return values.to(device, dtype)
        operand = prepare(source, device, self.settings)
        return PackedTensor.parameter(operand, dtype, matrix.is_transposed)

    def _split(
        self, values: StoredTensor, matrix: Matrix, dtype: torch.dtype, device: Any
    ) -> SplitStack | None:
        """None if its parts cannot stay packed either."""
        if not matrix.can_split or values.is_transposed:
            return None
        starts = values.source_starts()
        if len(starts) > 2:  # Gate and up alternate, and each row would be a part.
            return None
        parts = {}
        for top, bottom in itertools.pairwise([*starts, values.shape[1]]):
            block: Any = values[:, top:bottom]
            try:
                sources = {part_name(top): _gather(block, matrix)}
            except Error:
                try:
                    sources = {part_name(top, e): _gather(m, matrix) for e, m in enumerate(block)}
                except Error:
                    return None
            for name, source in sources.items():
                parts[name] = PackedTensor.parameter(prepare(source, device, self.settings), dtype)
        return SplitStack(values.shape, parts)

    def finish(self, model: torch.nn.Module) -> dict[str, str]:
        """Gives packed layers their fast paths, says what stays dense, and returns the formats."""
        for name, stack in self._split_stacks.items():
            assign(model, name, stack)
        for name, module in model.named_modules():
            if _state.packed_parameters(module):
                _adopt(module, is_wrapped=name.endswith(".base_layer"))
        _fusion.fuse(model)
        formats: dict[str, str] = {}
        for matrix in self.matrices.values():
            parameter = _state.packed_parameters(model.get_submodule(matrix.module)).get(
                matrix.attribute
            )
            if parameter is not None:
                formats[matrix.label] = parameter.packed.real.weights.format
        for name, stack in split_stacks(model).items():
            parts = _state.packed_parameters(stack).values()
            formats[name] = "+".join(dict.fromkeys(p.packed.real.weights.format for p in parts))
        labels = defaultdict(list)
        for label, reason in self.dense.items():
            if label not in formats:
                labels[reason].append(label)
        lines = (f"{len(n)} layers stay dense, such as {n[0]}: {why}" for why, n in labels.items())
        if labels:
            warnings.warn("\n".join(lines), stacklevel=3)
        return formats


def _gather(values: StoredTensor, matrix: Matrix) -> Tensor:
    """Raises if no one packed tensor holds the values."""
    tensor, shard = values.collect()
    if shard is not None:  # A model that can be saved needs a tensor of its own.
        tensor = subtile.unprepare(subtile.prepare(tensor, "cpu", shard=shard))
    return tensor if values.is_transposed == matrix.is_transposed else _transposed(tensor)


def _transposed(tensor: Tensor) -> Tensor:
    """With one scale for the whole tensor, quantising the transpose finds the same codes."""
    if tensor.format.startswith("fp8") and "-tensor" in tensor.format:
        values = to_torch(tensor).mT.contiguous()
        result = subtile.quantize(values, tensor.format)
        if torch.allclose(to_torch(result), values, rtol=1e-6, atol=0):
            return result
    raise Error("they were quantised along their outputs")


def _adopt(module: Any, is_wrapped: bool) -> None:
    _state.add_hooks(module)
    if type(module) is torch.nn.Linear:  # A subclass keeps its own `forward`.
        module.__class__ = Linear
        module.attach()  # type: ignore[operator]
        if module.bias is not None and not is_wrapped:  # PEFT may be training it.
            module.bias.requires_grad_(False)


def assign(model: torch.nn.Module, name: str, value: torch.Tensor | SplitStack) -> None:
    path, _, attribute = name.rpartition(".")
    owner = model.get_submodule(path)
    if isinstance(value, SplitStack):
        delattr(owner, attribute)  # PyTorch puts no module in a parameter's place.
    setattr(owner, attribute, value)


def unpack(model: torch.nn.Module, dtype: torch.dtype) -> None:
    """Makes every packed parameter an ordinary one. Packed layers run on those too."""
    for name, stack in split_stacks(model).items():
        assign(model, name, torch.nn.Parameter(stack.to(dtype).dequantize()))
    dense: dict[int, tuple[PackedTensor, torch.nn.Parameter]] = {}
    for module in model.modules():
        for name, old in _state.packed_parameters(module).items():
            if id(old) not in dense:
                values = old.to(dtype).dequantize().contiguous()
                dense[id(old)] = old, torch.nn.Parameter(values)
            setattr(module, name, dense[id(old)][1])
