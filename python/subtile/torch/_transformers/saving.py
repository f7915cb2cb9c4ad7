"""What `save_pretrained` writes: the safetensors form of `subtile.save`, under the model's names.

A packed `weight` is a flat array of that name. A reader without subtile finds the wrong shape and
fails, where under any other name it would leave the layer random. For the same reason the first
part of a split stack takes the stack's name.
"""

import json
from typing import Any

import safetensors.torch
import torch

from subtile import _files
from subtile.torch._split import place_of
from subtile.torch._tensor import PackedTensor

#: The names of the arrays that follow a tensor's first.
ARRAYS = r"\.part\d+$"
_ANNOTATION = "subtile.tensor."


def state_dict_and_metadata(model: Any) -> tuple[dict[str, torch.Tensor], dict[str, str]]:
    tensors, tied = model.state_dict(keep_vars=True), model.all_tied_weights_keys
    state, metadata = {}, {"subtile.version": "1"}
    for own_name, tensor in tensors.items():
        place = place_of(own_name)
        name = place[0] if place and place[1:] == (0, 0) else own_name
        if not isinstance(tensor, PackedTensor):
            state[name] = tensor.detach() if isinstance(tensor, torch.Tensor) else tensor
        elif name in tied and tensors.get(tied[name]) is tensor:
            continue
        elif not (source := tensor.packed.real.source()).is_quantized:
            state[name] = tensor.dequantize().cpu()
        else:
            data = _files.to_bytes(source)
            header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
            metadata[_ANNOTATION + name] = header["__metadata__"][_ANNOTATION + _files._ONLY_NAME]
            for key, array in safetensors.torch.load(data).items():
                state[name + key.removeprefix(_files._ONLY_NAME)] = array
    return state, metadata
