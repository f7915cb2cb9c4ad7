"""Quantises a checkpoint's tensors under the covariances of the parameters that they make up."""

import re
from collections import defaultdict
from pathlib import Path

import torch

import subtile
from subtile import Error, Model, Tensor
from subtile.calibrate._covariance import Moments
from subtile.torch._operand import to_torch


class Quantizer:
    """Keeps its results in files, since the output may want them in another order."""

    def __init__(self, model: Model, formats: dict[str, str], folder: Path) -> None:
        self.model, self.formats, self._folder = model, formats, folder
        self._files: dict[str, Path] = {}
        #: For each stored tensor, those of its experts that no token reached.
        self.idle_experts: dict[str, list[int]] = defaultdict(list)
        #: The tensors that were asked for, and have had no covariance.
        self.plain: list[str] = []

    def add(self, name: str, stack: torch.Tensor, moments: Moments, is_table: bool = False) -> None:
        """`stack` is the parameter as `[E, N, K]`, and `name` one of its stored tensors."""
        if name not in self.formats:
            return
        tensor, experts = self.model[name], range(len(stack))
        if len(stack) > 1 and len(tensor.shape) == 2:
            if not (number := re.search(r".*\.(\d+)\.", name)):
                return
            experts = experts[int(number[1]) :][:1]
        chosen = slice(experts.start, experts.stop)
        if not experts or not _starts_with_row_of(tensor, stack[experts.start]):
            return
        for expert in experts:
            if moments.tokens[expert] == 0:
                self.idle_experts[name].append(expert)
        covariance = moments.covariance(chosen).cpu()
        if is_table:  # Its rows are also embeddings, where every column's error counts alike.
            variances = covariance.diagonal(dim1=1, dim2=2)
            variances += variances.mean()
        try:
            result = subtile.quantize(tensor, self.formats[name], covariance=covariance.squeeze(0))
        except Error as error:
            raise Error(f"{name}: {error}") from None
        self._files[name] = self._folder / f"{len(self._files)}.safetensors"
        subtile.save(self._files[name], result)

    def __call__(self, name: str, source: Tensor, format: str) -> Tensor:
        """For `subtile.convert`."""
        if name in self._files:
            return subtile.load(self._files[name]).only_tensor()
        self.plain.append(name)
        return subtile.quantize(source, format)


def _starts_with_row_of(tensor: Tensor, matrix: torch.Tensor) -> bool:
    """Loaders may reorder rows, which changes no covariance. A few transpose or reorder columns."""
    if tensor.shape[-1] != matrix.shape[1]:
        return False
    values = subtile.dequantize(tensor) if tensor.is_quantized else tensor
    row = to_torch(values[(0,) * (len(tensor.shape) - 1)]).to(matrix)
    return bool((matrix == row).all(1).any())
