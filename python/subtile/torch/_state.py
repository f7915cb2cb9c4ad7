"""Packed parameters in state dicts: `weight` is kept as `packed_weight`, the bytes of a file."""

from typing import Any

import torch

from subtile import Error, Tensor, _files
from subtile.torch._tensor import PackedTensor

PREFIX = "packed_"


def packed_parameters(module: torch.nn.Module) -> dict[str, PackedTensor]:
    parameters: dict[str, Any] = module._parameters
    return {name: each for name, each in parameters.items() if isinstance(each, PackedTensor)}


def unpack(data: torch.Tensor) -> Tensor:
    return _files.from_bytes(data.cpu().contiguous().numpy().data)


def add_hooks(module: torch.nn.Module) -> None:
    if after_saving not in module._state_dict_hooks.values():
        module.register_state_dict_post_hook(after_saving)
        module.register_load_state_dict_pre_hook(before_loading)


# Stored pickles name these two.


def after_saving(module: torch.nn.Module, state: dict[str, Any], prefix: str, _: Any) -> None:
    for name, parameter in packed_parameters(module).items():
        # With `keep_vars` the caller wants the parameters themselves, and a tracer has no bytes.
        if state[prefix + name] is parameter or parameter.packed.operand is None:
            continue
        del state[prefix + name]
        data = bytearray(_files.to_bytes(parameter.packed.real.source()))
        state[prefix + PREFIX + name] = torch.frombuffer(data, dtype=torch.uint8)


def before_loading(
    module: torch.nn.Module,
    state: dict[str, Any],
    prefix: str,
    metadata: Any,
    strict: bool,
    missing: list[str],
    unexpected: list[str],
    errors: list[str],
) -> None:
    for name, parameter in packed_parameters(module).items():
        key, packed_key = prefix + name, prefix + PREFIX + name
        if isinstance(state.get(key), PackedTensor):
            continue
        if key in state:
            unexpected.append(key)
        state[key] = parameter  # PyTorch then finds nothing to do.
        if packed_key not in state:
            missing.append(packed_key)
            continue
        try:
            parameter.packed.load(unpack(state.pop(packed_key)))
        except Error as error:
            errors.append(f"{packed_key}: {error}")
