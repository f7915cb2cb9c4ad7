"""Puts packed layers into a model."""

import contextlib
import os
import threading
import warnings
from collections import defaultdict
from collections.abc import Collection
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import torch

from subtile import Array, Error, Tensor, _core
from subtile._files import PathLike
from subtile._products import Activations
from subtile.torch._checkpoint import Checkpoint
from subtile.torch._layers import Linear, to_torch

_DEFAULT_SKIP = ("lm_head",)


def _match(model: torch.nn.Module, checkpoint: Checkpoint) -> dict[str, str]:
    """The stored name of each of the model's tensors. Checks them all, so none changes in vain."""
    tensors = model.state_dict(keep_vars=True)
    aliases = defaultdict(list)
    for name, tensor in tensors.items():
        aliases[id(tensor)].append(name)
    stored_names = {}
    for name, tensor in tensors.items():
        # A tied tensor is stored under only one of its names.
        found = filter(None, map(checkpoint.stored_name, [name, *aliases[id(tensor)]]))
        stored = next(found, None)
        if stored is None:
            raise Error(f"{checkpoint.path} has no tensor for the model's {name}")
        if checkpoint.shape(stored) != tensor.shape:
            raise Error(
                f"{stored} is {list(checkpoint.shape(stored))} in {checkpoint.path}, "
                f"but the model's {name} is {list(tensor.shape)}"
            )
        stored_names[name] = stored
    return stored_names


class _Swap:
    def __init__(
        self, model: torch.nn.Module, path: PathLike | None, device: torch.device | str | None
    ) -> None:
        self.model, self.device = model, device
        self.checkpoint = None
        self.stored_names: dict[str, str] = {}
        if path is not None:
            self.checkpoint = Checkpoint(path, getattr(model, "base_model_prefix", ""))
            self.stored_names = _match(model, self.checkpoint)

    def device_for(self, tensor: torch.Tensor) -> torch.device | str:
        return self.device or ("cpu" if tensor.is_meta else tensor.device)

    def values(self, name: str, own: torch.Tensor) -> Array:
        if self.checkpoint is not None:
            return self.checkpoint.tensor(self.stored_names[name])
        if own.is_meta:
            raise Error(f"{name} is on the meta device, and there is no checkpoint to fill it")
        return own

    def dense(self, name: str, own: torch.Tensor) -> torch.Tensor:
        return to_torch(self.values(name, own)).to(self.device_for(own), own.dtype)

    def load_the_rest(self, swapped: Collection[str]) -> None:
        loaded: dict[str, torch.Tensor] = {}
        for name, stored in self.stored_names.items():
            path, _, attribute = name.rpartition(".")
            if path in swapped:
                continue
            module = self.model.get_submodule(path)
            own = getattr(module, attribute)
            if stored not in loaded:
                loaded[stored] = self.dense(name, own)
                if isinstance(own, torch.nn.Parameter):
                    loaded[stored] = torch.nn.Parameter(loaded[stored], own.requires_grad)
            setattr(module, attribute, loaded[stored])


def _is_packed(weight: Array) -> bool:
    return isinstance(weight, Tensor) and weight.is_quantized


def swap(
    model: torch.nn.Module,
    format: str | None = None,
    *,
    checkpoint: PathLike | None = None,
    skip: Collection[str] = _DEFAULT_SKIP,
    device: torch.device | str | None = None,
    activations: Activations = "exact",
) -> dict[str, str]:
    """Replaces a model's `torch.nn.Linear` layers in place, and returns each one's format by name.

    With `checkpoint`, all of the model's tensors come from that file or folder, so the model may
    be on the meta device, and layers that are quantised there stay as they are. With `format`, the
    dense layers are quantised, except those whose names or their last parts match a pattern of
    `skip`.
    """
    if format is None and checkpoint is None:
        raise Error("`swap` needs a format to quantise to, a checkpoint to read, or both")
    if type(model) is torch.nn.Linear:
        raise Error("`swap` replaces the layers inside a model; for one layer use `Linear`")
    block = 1 if format is None else _core.block_size(format)
    patterns = [skip] if isinstance(skip, str) else skip
    work = _Swap(model, checkpoint, device)
    # Names only, so that each dense layer is freed once it is replaced. A subclass may do more than
    # multiply, or have its weight read by its parent.
    modules = model.named_modules(remove_duplicate=False)
    names = [name for name, module in modules if type(module) is torch.nn.Linear]
    formats, ragged = {}, []
    for name in names:
        layer: Any = model.get_submodule(name)
        if isinstance(layer, Linear):  # Reached before, through a parent that is shared.
            formats[name] = layer.weights.format
            continue
        weight = work.values(f"{name}.weight", layer.weight)
        if not _is_packed(weight):
            if format is None or any(fnmatchcase(f".{name}", f"*.{each}") for each in patterns):
                continue
            if layer.in_features % block:
                ragged.append(name)
                continue
        packed = Linear(
            weight,
            None if layer.bias is None else work.dense(f"{name}.bias", layer.bias),
            format=None if _is_packed(weight) else format,
            device=work.device_for(layer.weight),
            activations=activations,
        )
        parent, _, attribute = name.rpartition(".")
        setattr(model.get_submodule(parent), attribute, packed.train(layer.training))
        formats[name] = packed.weights.format
    work.load_the_rest(formats)
    if device is not None:
        model.to(device)
    if ragged:
        warnings.warn(
            f"{len(ragged)} layers stay dense, such as {ragged[0]}: "
            f"{format} needs their inputs to be a multiple of {block}",
            stacklevel=2,
        )
    return formats


def _without_weights(model_class: Any, config: Any, dtype: torch.dtype) -> Any:
    """Parameters are on the meta device. Buffers are real, since no checkpoint holds RoPE's."""
    builder = threading.get_ident()

    def to_meta(_module: object, _name: str, parameter: Any) -> Any:
        if parameter.is_meta or threading.get_ident() != builder:
            return None
        return torch.nn.Parameter(parameter.to("meta"), parameter.requires_grad)

    with torch.nn.modules.module.register_module_parameter_registration_hook(to_meta):
        return model_class.from_config(config, dtype=dtype)


def from_pretrained(
    name: PathLike,
    format: str | None = None,
    *,
    checkpoint: PathLike | None = None,
    skip: Collection[str] = _DEFAULT_SKIP,
    device: torch.device | str = "cpu",
    dtype: torch.dtype | None = None,
    activations: Activations = "exact",
) -> Any:
    """A causal language model of Transformers, whose linear layers are never made dense.

    `name` is a folder or a repository on the Hugging Face Hub. It gives the configuration, and the
    weights too unless `checkpoint` names others, such as a GGUF file. `dtype` is that of the
    activations and of all that stays dense: by default float32 on the CPU and bfloat16 elsewhere.
    The other arguments are those of `swap`.
    """
    import huggingface_hub
    import transformers

    name = os.fspath(name)
    if Path(name).is_file():
        raise Error(
            f"{name} is a file; pass it as `checkpoint`, and as `name` the folder or repository "
            "that has the model's config.json"
        )
    config = transformers.AutoConfig.from_pretrained(name)
    # Transformers would otherwise take the layers for those of one of its own quantisers.
    vars(config).pop("quantization_config", None)
    if checkpoint is None:
        checkpoint = name
        if not Path(name).is_dir():
            checkpoint = huggingface_hub.snapshot_download(
                name, allow_patterns=["*.json", "*.safetensors"], ignore_patterns="*/*"
            )
    if dtype is None:
        dtype = torch.float32 if torch.device(device).type == "cpu" else torch.bfloat16
    model = _without_weights(transformers.AutoModelForCausalLM, config, dtype)
    swap(model, format, checkpoint=checkpoint, skip=skip, device=device, activations=activations)
    with contextlib.suppress(OSError):  # Many models have none.
        model.generation_config = transformers.GenerationConfig.from_pretrained(name)
    return model.eval()
