"""Which stored tensors make up each parameter of a model, and how to read them."""

import copy
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import (
    WeightConverter,
    WeightRenaming,
    dot_natural_key,
    rename_source_key,
)

from subtile.torch._checkpoint import Checkpoint, Lazy
from subtile.torch._gguf import GgufCheckpoint
from subtile.torch._selection import find_matrices
from subtile.torch._stored import StoredTensor


class Source(NamedTuple):
    """What a checkpoint has for one parameter."""

    stored_names: list[str]
    #: Gives the parameter by its name, with any others that are cut from the same tensors.
    read: Callable[[], dict[str, torch.Tensor]]


def _decoded(values: torch.Tensor) -> torch.Tensor:
    return values.dequantize() if isinstance(values, StoredTensor) else values


def _gguf_sources(checkpoint: GgufCheckpoint, model: Any) -> dict[str, Source]:
    def read(name: str, lazy: Lazy) -> dict[str, torch.Tensor]:
        return {name: _decoded(lazy.read())}

    return {
        name: Source(
            checkpoint.parts.get(name, [checkpoint.stored_names[name]]), partial(read, name, lazy)
        )
        for name, lazy in checkpoint.state_dict(model).items()
    }


def _folder_sources(checkpoint: Checkpoint, model: Any) -> dict[str, Source]:
    """Transformers renames some tensors as it loads them, and stacks those of experts."""
    conversions = get_model_conversion_mapping(model)
    renamings = [each for each in conversions if isinstance(each, WeightRenaming)]
    converters = [each for each in conversions if isinstance(each, WeightConverter)]
    by_pattern = {pattern: each for each in converters for pattern in each.source_patterns}
    outlines, state, prefix = (
        model.state_dict(),
        checkpoint.state_dict(model),
        model.base_model_prefix,
    )
    matrices = find_matrices(model)

    parts: dict[str, dict[str, Any]] = defaultdict(dict)
    for key in sorted(state, key=dot_natural_key):
        name, pattern = rename_source_key(key, renamings, converters, prefix, outlines)
        if name not in outlines:
            name, pattern = rename_source_key(key, [], [], prefix, outlines)
        if name in outlines:
            parts[name][key] = pattern
        else:
            checkpoint.unused.append(checkpoint.stored_names[key])

    def read(name: str) -> dict[str, torch.Tensor]:
        key, pattern = next(iter(parts[name].items()))
        if pattern is None:
            values = checkpoint.oriented(
                state[key].read(), matrices.get(name), outlines[name].shape
            )
            return {name: _decoded(values)}
        converter = copy.deepcopy(by_pattern[pattern])
        for key, pattern in parts[name].items():
            converter.add_tensor(name, key, pattern, _decoded(state[key].read()))
        converted = converter.convert(name, model=model, config=model.config)
        return {n: each[0] if isinstance(each, list) else each for n, each in converted.items()}

    return {
        name: Source([checkpoint.stored_names[key] for key in keys], partial(read, name))
        for name, keys in parts.items()
    }


def find_sources(checkpoint: Checkpoint, model: Any) -> dict[str, Source]:
    """By the name of the parameter. `model` may be on the meta device."""
    if isinstance(checkpoint, GgufCheckpoint):
        return _gguf_sources(checkpoint, model)
    return _folder_sources(checkpoint, model)
