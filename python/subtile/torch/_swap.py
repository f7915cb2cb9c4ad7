"""Packs the layers of a model that is already built."""

import sys
from collections.abc import Collection
from typing import Any

import torch

from subtile import Error
from subtile._files import PathLike
from subtile._products import Activations
from subtile.torch._checkpoint import Checkpoint, scale_output, with_any_prefix
from subtile.torch._gguf import open_checkpoint
from subtile.torch._packer import Packer, assign
from subtile.torch._selection import aliases_of
from subtile.torch._split import place_of, split_stacks
from subtile.torch._tensor import PackedTensor

Device = torch.device | str | None


def _place(tensor: torch.Tensor, device: Device) -> torch.device | str:
    return device or ("cpu" if tensor.is_meta else tensor.device)


def _is_of_transformers(module: torch.nn.Module) -> bool:
    modeling = sys.modules.get("transformers.modeling_utils")
    return modeling is not None and isinstance(module, modeling.PreTrainedModel)


def _quantize(model: torch.nn.Module, packer: Packer, device: Device) -> None:
    aliases = aliases_of(model)
    for name in packer.chosen:
        if model.get_parameter(name).is_meta:
            raise Error(f"{name} is on the meta device, and there is no checkpoint to fill it")
    # Nothing here holds a dense layer, so each is freed once it is replaced.
    for name in packer.chosen:
        own = model.get_parameter(name)
        if not isinstance(own, PackedTensor):
            packed = packer.pack(name, own, own.dtype, _place(own, device))
            for alias in aliases[name]:
                assign(model, alias, packed)


def _read(
    model: torch.nn.Module, checkpoint: Checkpoint, packer: Packer, device: Device
) -> dict[str, torch.Tensor]:
    """The tensors of a model whose names are the checkpoint's."""
    state, aliases = checkpoint.state_dict(model), aliases_of(model)
    by_key: dict[str, torch.Tensor] = {}
    tensors = {}
    for name, own in model.state_dict(keep_vars=True).items():
        # A tied tensor is stored under only one of its names.
        keys = (k for each in [name, *aliases.get(name, [])] for k in with_any_prefix(model, each))
        key = next((each for each in keys if each in state), None)
        if key is None:
            raise Error(f"{checkpoint.path} has no tensor for the model's {name}")
        if key not in by_key:
            values = checkpoint.oriented(state[key].read(), packer.matrices.get(name), own.shape)
            if values.shape != own.shape:
                raise Error(
                    f"{checkpoint.stored_names[key]} is {[*values.shape]} in {checkpoint.path}, "
                    f"but the model's {name} is {[*own.shape]}"
                )
            values = packer.pack(name, values, own.dtype, _place(own, device))
            is_parameter = isinstance(own, torch.nn.Parameter)
            by_key[key] = torch.nn.Parameter(values, own.requires_grad) if is_parameter else values
        tensors[name] = by_key[key]
    unused = [checkpoint.stored_names[key] for key in state.keys() - by_key.keys()]
    checkpoint.model.check(unused=[*checkpoint.unused, *unused])
    return tensors


def _tensors_of(model: torch.nn.Module) -> dict[str, Any]:
    """With each split stack as one entry, under the name of the parameter that it replaced."""
    tensors, stacks = model.state_dict(keep_vars=True), split_stacks(model)
    return {name: each for name, each in tensors.items() if not place_of(name)} | stacks


def _take_over(model: torch.nn.Module, twin: torch.nn.Module, path: PathLike) -> None:
    """Moves the tensors of a model that Transformers has loaded into the user's own."""
    tensors, own = _tensors_of(twin), _tensors_of(model)
    for name, tensor in own.items():
        if name not in tensors or tensors[name].shape != tensor.shape:
            raise Error(f"{path} has no tensor for the model's {name} of {[*tensor.shape]}")
    buffers = dict(twin.named_buffers(remove_duplicate=False))
    for name, buffer in [*model.named_buffers(remove_duplicate=False)]:
        if buffer.is_meta and name in buffers:  # No checkpoint holds RoPE's.
            assign(model, name, buffers[name])
    for name, tensor in tensors.items():
        if name in own:
            assign(model, name, tensor.requires_grad_(getattr(own[name], "requires_grad", False)))
        elif name.endswith(".scales"):
            scale_output(model.get_submodule(name.removesuffix(".scales")), tensor)


def swap(
    model: torch.nn.Module,
    format: str | None = None,
    *,
    checkpoint: PathLike | None = None,
    skip: Collection[str] | None = None,
    embeddings: bool = False,
    device: Device = None,
    activations: Activations = "exact",
) -> dict[str, str]:
    """Packs a model's linear layers and experts in place, and returns each one's format by name.

    With `checkpoint`, all of the model's tensors come from that file or folder, so the model may
    be on the meta device, and layers that are quantised there stay as they are. With `format`, the
    dense layers are quantised, except those whose names or their last parts match a pattern of
    `skip`. Without `skip`, the output layer stays dense.
    """
    if format is None and checkpoint is None:
        raise Error("`swap` needs a format to quantise to, a checkpoint to read, or both")
    if type(model) is torch.nn.Linear:
        raise Error("`swap` replaces the layers inside a model; for one layer use `Linear`")
    patterns = [skip] if isinstance(skip, str) else skip
    hosts: list[Any] = [each for each in model.modules() if _is_of_transformers(each)]
    if hosts:
        from subtile.torch._transformers import SubtileConfig, pretrained, quantizer

        config = SubtileConfig(format, patterns, activations, embeddings)

    if checkpoint is not None and _is_of_transformers(model):
        place = _place(next(model.parameters()), device)
        twin = pretrained.load_twin(model, open_checkpoint(checkpoint), config, place)
        _take_over(model, twin, checkpoint)
        packer = Packer(model, None, None, embeddings, activations)
    else:
        packer = Packer(model, format, patterns, embeddings, activations)
        if checkpoint is None:
            _quantize(model, packer, device)
        else:
            for name, tensor in _read(model, open_checkpoint(checkpoint), packer, device).items():
                assign(model, name, tensor)
    if device is not None:
        model.to(device)
    formats = packer.finish(model)
    if hosts and formats:
        quantizer.attach(hosts[0], config)
    return formats
