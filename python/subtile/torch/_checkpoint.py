"""A checkpoint that `subtile.load` has opened, as a state dict that reads each tensor on demand."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from subtile import Error, Model, Tensor
from subtile._files import PathLike
from subtile.torch import _state
from subtile.torch._operand import to_torch
from subtile.torch._selection import Matrix
from subtile.torch._split import join, place_of
from subtile.torch._stored import Source, StoredTensor

#: The `quant_method` of a folder that `save_pretrained` wrote.
METHOD = "subtile"
_CODES = ("i8", "u8", "f8_e4m3", "f8_e5m2")


class Lazy:
    """What Transformers takes for a slice of a safetensors file."""

    def __init__(self, read: Callable[[], torch.Tensor]) -> None:
        self.read = read

    def __getitem__(self, _: object) -> torch.Tensor:
        return self.read()


def as_torch(tensor: Tensor) -> torch.Tensor:
    return StoredTensor.of(Source(tensor)) if tensor.is_quantized else to_torch(tensor)


def _is_blob(name: str) -> bool:
    """Whether it is a packed layer's entry in a state dict."""
    return name.rpartition(".")[2].startswith(_state.PREFIX)


def _without_prefix(name: str) -> str:
    return "".join(name.rpartition(_state.PREFIX)[::2])


class Checkpoint:
    def __init__(self, path: PathLike, model: Model) -> None:
        self.path, self.model = path, model
        self.settings: dict[str, Any] = model.metadata.get("quantization_config") or {}
        #: Whether `save_pretrained` wrote it from a packed model.
        self.is_own = (
            self.settings.get("quant_method") == METHOD and "subtile.version" in self.model.metadata
        )
        #: Whether its state dict has the model's own layouts, which a loader must not convert.
        self.has_final_layouts = self.is_own or model.container == "gguf"
        #: The stored name of each entry of the state dict.
        self.stored_names: dict[str, str] = {}
        #: The stored tensors that have no entry.
        self.unused: list[str] = []
        self._has_outputs_first = True
        #: By the name of a split stack, the stored name of each of its parts.
        self._parts: dict[str, dict[str, str]] = defaultdict(dict)
        for stored in model:
            name = _without_prefix(stored) if _is_blob(stored) else stored
            if place := place_of(name):
                self._parts[place[0]][name] = stored

    def __deepcopy__(self, memo: Any) -> "Checkpoint":
        return self

    def has_packed_tensors(self) -> bool:
        return any(_is_blob(name) or self.model[name].is_quantized for name in self.model)

    def is_plain(self) -> bool:
        """Whether Transformers can read it without us."""
        is_special = self.model.container != "safetensors" or self.settings or self.model.problems
        return not (is_special or self.has_packed_tensors())

    def find(self, name: str) -> Tensor | None:
        """The stored tensor of a parameter, if it has just that one."""
        return self.model.get(self.stored_names.get(name, name))

    def read(self, name: str) -> torch.Tensor:
        if name not in self._parts:
            return self._read_one(name)
        parts = self._parts[name] | ({name: name} if name in self.model else {})
        return join({part: self._read_one(stored) for part, stored in parts.items()})

    def _read_one(self, name: str) -> torch.Tensor:
        tensor = self.model[name]
        if _is_blob(name) and tensor.format == "u8":
            return as_torch(_state.unpack(to_torch(tensor)))
        if self.settings and tensor.format in _CODES and len(tensor.shape) > 1:
            raise Error(f"{name} in {self.path} holds {tensor.format} codes without their scales")
        return as_torch(tensor)

    def state_dict(self, model: torch.nn.Module) -> dict[str, Lazy]:
        """`model` may be on the meta device."""
        self.model.check()
        state = {}
        for info in self.model.tensors:
            name = info.name
            if _is_blob(name) and info.format == "u8":
                name = _without_prefix(name)
            elif info.format == "mxfp4-safetensors" and len(info.shape) == 3:
                name = name.removesuffix(".weight")  # gpt-oss's experts are parameters.
            stored = info.name
            if place := place_of(name):
                name = stored = place[0]
            self.stored_names[name] = stored
            state[name] = Lazy(partial(self.read, stored))
        return state

    def oriented(self, values: torch.Tensor, matrix: Matrix | None, shape: torch.Size) -> Any:
        """Most packed tensors are `[N, K]`, also for a parameter that is `[K, N]`."""
        if not isinstance(values, StoredTensor) or values.is_transposed:
            return values
        if matrix is None or not matrix.is_transposed:
            return values
        # A square one goes by its format, or like the last layer whose shape told.
        if shape[-1] != shape[-2]:
            self._has_outputs_first = values.shape != shape
        elif len(shape) == 3:
            is_fp8 = "fp8" in values.sources[0].tensor.format
            return values if is_fp8 and not self.is_own else values.mT
        return values.mT if self._has_outputs_first else values

    def add_activation_scales(self, model: torch.nn.Module) -> None:
        """AWQ scales the columns of some layers, and divides the activation before them."""
        if self.settings.get("quant_method") not in ("awq", METHOD):
            return
        modules = dict(model.named_modules())
        for info in self.model.tensors:
            path, _, attribute = info.name.rpartition(".")
            if attribute != "scales" or len(info.shape) != 1:
                continue
            module = next(filter(None, map(modules.get, with_any_prefix(model, path))), None)
            if module is not None and not module.state_dict():
                scale_output(module, torch.empty(info.shape, dtype=torch.float32, device="meta"))


def with_any_prefix(model: torch.nn.Module, name: str) -> list[str]:
    """Either a model or its checkpoint may have been made without a head."""
    prefix = f"{getattr(model, 'base_model_prefix', '')}."
    return [name, name.removeprefix(prefix), prefix + name]


def divide_by_scales(module: Any, _: Any, output: torch.Tensor) -> Any:
    return (output / module.scales).to(output.dtype)


def scale_output(module: torch.nn.Module, scales: torch.Tensor) -> None:
    if divide_by_scales not in module._forward_hooks.values():
        module.register_forward_hook(divide_by_scales)
    module.register_buffer("scales", scales)
