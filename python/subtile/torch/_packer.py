"""Puts packed parameters into a model, whose modules stay the objects that they were."""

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

    def pack(self, name: str, values: torch.Tensor, dtype: torch.dtype, device: Any) -> Any:
        """A `PackedTensor`, or else a dense tensor."""
        matrix, source = self.matrices.get(name), None
        if isinstance(values, StoredTensor):
            source = None if matrix is None else self._gather(values, matrix)
            if source is None:
                values = values.to(dtype=dtype).dequantize()
        if source is None and name in self.chosen:
            rows = values.detach().to(device).resolve_neg()
            rows = rows.mT if self.chosen[name].is_transposed else rows
            source = subtile.quantize(rows.contiguous(), str(self.format))
        if source is None or matrix is None:
            return values.to(device, dtype)
        operand = prepare(source, device, self.settings)
        return PackedTensor.parameter(operand, dtype, matrix.is_transposed)

    def _gather(self, values: StoredTensor, matrix: Matrix) -> Tensor | None:
        try:
            tensor, shard = values.collect()
            if shard is not None:  # A model that can be saved needs a tensor of its own.
                tensor = subtile.unprepare(subtile.prepare(tensor, "cpu", shard=shard))
            return tensor if values.is_transposed == matrix.is_transposed else _transposed(tensor)
        except Error as error:
            self.dense[matrix.label] = f"no one packed tensor holds their values ({error})"
            return None

    def finish(self, model: torch.nn.Module) -> dict[str, str]:
        """Gives packed layers their fast paths, says what stays dense, and returns the formats."""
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
        labels = defaultdict(list)
        for label, reason in self.dense.items():
            if label not in formats:
                labels[reason].append(label)
        lines = (f"{len(n)} layers stay dense, such as {n[0]}: {why}" for why, n in labels.items())
        if labels:
            warnings.warn("\n".join(lines), stacklevel=3)
        return formats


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


def assign(model: torch.nn.Module, name: str, tensor: torch.Tensor) -> None:
    path, _, attribute = name.rpartition(".")
    setattr(model.get_submodule(path), attribute, tensor)


def unpack(model: torch.nn.Module, dtype: torch.dtype) -> None:
    """Makes every packed parameter an ordinary one. Packed layers run on those too."""
    dense: dict[int, tuple[PackedTensor, torch.nn.Parameter]] = {}
    for module in model.modules():
        for name, old in _state.packed_parameters(module).items():
            if id(old) not in dense:
                values = old.to(dtype).dequantize().contiguous()
                dense[id(old)] = old, torch.nn.Parameter(values)
            setattr(module, name, dense[id(old)][1])
