"""The weights of one or more linear layers as a single operand."""

from typing import Any

import torch

import subtile
from subtile.torch import _operators
from subtile.torch._operand import Operand, make_handle
from subtile.torch._tensor import PackedTensor

Parameters = dict[str, Any]


class Group:
    """Follows the layers' parameters as they move or change, and holds no copy of their weights.

    Compiled code reads `handle`, a plain tensor. Guarding and unwrapping the `PackedTensor`s
    themselves would cost the host more on every step. A group holds the layers' dicts of
    parameters, since a cycle through the layers would delay the freeing of their memory.
    """

    def __init__(self, members: list[Parameters]) -> None:
        self.members = members
        self.refresh()

    def refresh(self) -> None:
        #: None while the layers cannot run as one.
        self.handle: torch.Tensor | None = None
        self.operand: Operand | None = None
        self.storages: list[Any] = []
        weights = [member.get("weight") for member in self.members]
        for weight in weights:
            if isinstance(weight, PackedTensor):
                weight.packed.watchers.add(self)
                if weight.is_whole and weight.packed.operand is not None:
                    self.storages.append(weight.packed)
        parts = [storage.operand for storage in self.storages]
        kinds = {(part.weights.device, part.weights.shape[-1], part.settings) for part in parts}
        if len(parts) != len(weights) or len(kinds) != 1:
            return
        self.widths = tuple(storage.shape[-2] for storage in self.storages)
        self.features = sum(self.widths)
        if len(parts) == 1:
            self.operand, self.handle = parts[0], self.storages[0].handle
        else:
            self.operand = Operand(subtile.group([p.weights for p in parts]), parts[0].settings)
            self.handle = make_handle(self.operand)

    def multiply(self, x: torch.Tensor, gate: str | None = None) -> torch.Tensor | None:
        """The layers' outputs side by side, or None where each must run by itself."""
        if self.handle is None or not _operators.is_inference():
            return None
        biases = [member["bias"] for member in self.members if member.get("bias") is not None]
        if biases and len(biases) != len(self.members):
            return None
        operand = None
        if not _operators.is_compiling():
            operand = self.operand
            for member, storage in zip(self.members, self.storages, strict=True):
                # `torch.func.functional_call` puts in other weights, and tells no one.
                if getattr(member.get("weight"), "packed", None) is not storage:
                    return None
        elif _operators.is_exporting():
            return None
        bias = torch.cat(biases) if biases else None
        features = self.features // 2 if gate else self.features
        y = _operators.multiply(x, operand, self.handle, bias, None, features, gate)
        if operand is not None and operand.is_captured:
            for storage in self.storages:
                storage.operand.is_captured = True
        return y

    def __getstate__(self) -> list[Parameters]:
        return self.members

    def __setstate__(self, members: list[Parameters]) -> None:
        self.members = members
        self.refresh()
