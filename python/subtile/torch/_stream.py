"""A checkpoint as the stream of named tensors that an engine's loader takes."""

from collections.abc import Iterator
from typing import Any

import torch

from subtile.torch._checkpoint import Checkpoint
from subtile.torch._operand import DTYPES
from subtile.torch._stored import Source, StoredTensor


class Stream:
    """The tensors have the names and layouts of a published dense model, and are read when used."""

    def __init__(self, checkpoint: Checkpoint, config: Any) -> None:
        """`config` is the model's configuration in Transformers."""
        self.checkpoint, self.config = checkpoint, config
        self._sources: dict[str, Source] = {}

    def __iter__(self) -> Iterator[tuple[str, torch.Tensor]]:
        checkpoint = self.checkpoint
        if checkpoint.has_final_layouts:
            from subtile.torch._transformers.pretrained import published_state_dict

            yield from published_state_dict(checkpoint, self.config).items()
            return
        for name, entry in checkpoint.state_dict(torch.nn.Module()).items():
            stored = checkpoint.stored_names[name]
            # A loader refuses what it has no place for, and needs a bias even if that is zero.
            if name.endswith(".bias") or not checkpoint.model.is_harmless(stored):
                tensor = checkpoint.model[stored]
                is_lazy = tensor.format in DTYPES and tensor.size > 1
                values = StoredTensor.of(Source(tensor)) if is_lazy else entry.read()
                if isinstance(values, StoredTensor):
                    self._sources[stored] = values.sources[0]
                yield name, values

    def check(self) -> None:
        """After loading: raises if a layer was read without its bias, which loaders pass over.

        Whole layers may go unread, since they may belong to another stage of a pipeline.
        """
        read = {name.rpartition(".")[0] for name, each in self._sources.items() if each.is_read}
        unread = [name for name, each in self._sources.items() if not each.is_read]
        unused = [
            name for name in unread if name.endswith(".bias") and name.rpartition(".")[0] in read
        ]
        settings = self.config.to_dict()
        self.checkpoint.model.check(unused=[*self.checkpoint.unused, *unused], config=settings)
