"""Runs a model of Transformers over all of a text one block at a time.

The model's own `forward` runs twice with stand-ins for its blocks. The first time, they note what
each block would be given: masks, positions and so on. The second time, they hand back the last
block's real output, from which the model makes its logits. So this knows no architecture.
"""

import contextlib
import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import accelerate
import torch

from subtile import Error
from subtile.calibrate._parameters import find_sources
from subtile.torch._checkpoint import Checkpoint
from subtile.torch._transformers.pretrained import class_of, without_quantization


@dataclass
class Batch:
    """Some chunks of text on their way through the blocks."""

    tokens: torch.Tensor
    hidden: torch.Tensor = field(init=False)
    #: For each block, its arguments after the hidden states.
    arguments: list[tuple[Any, Any]] = field(default_factory=list)


class _Stop(Exception):
    """Ends a forward pass that has got as far as it is needed."""


class BlockwiseModel:
    """A model whose parameters are in memory only while they are used, and then as f32."""

    def __init__(self, checkpoint: Checkpoint, config: Any, device: torch.device) -> None:
        config = without_quantization(config)
        if config.is_encoder_decoder:
            raise Error(f"{checkpoint.path} has an encoder; only causal language models are known")
        kind = class_of(config)
        build = getattr(kind, "from_config", None) or kind._from_config
        with accelerate.init_empty_weights():
            self.model = build(config, dtype=torch.float32, experts_implementation="eager").eval()
        if not self.model.can_generate():
            raise Error(f"{checkpoint.path} is a {kind.__name__}, and no causal language model")
        self.model.requires_grad_(False).tie_weights()
        self.path, self.device = checkpoint.path, device
        self.sources = find_sources(checkpoint, self.model)
        self._outlines = {name: each.to("meta") for name, each in self.model.state_dict().items()}
        for module in self.model.modules():
            for name, buffer in module.named_buffers(recurse=False):
                setattr(module, name, buffer.to(device))

        self.blocks, prefix = self._find_blocks()
        #: The names of each block's parameters.
        self.names = [
            [f"{prefix}.{index}.{name}" for name in block.state_dict()]
            for index, block in enumerate(self.blocks)
        ]
        self.outer_names = [name for name in self._outlines if not name.startswith(f"{prefix}.")]
        # A folder may also hold another head, or a block that only drafts tokens.
        own = tuple(f"{prefix}.{index}." for index in range(len(self.blocks)))
        is_gguf = checkpoint.model.container == "gguf"
        unused = [name for name in checkpoint.unused if is_gguf or name.startswith(own)]
        checkpoint.model.check(unused=unused)
        #: What a block returns after the hidden states, or None if it returns those alone.
        self._extras: tuple[Any, ...] | None = None
        self._knows_extras = False

    def _find_blocks(self) -> tuple[torch.nn.ModuleList, str]:
        count = self.model.config.get_text_config(decoder=True).num_hidden_layers
        names = {module: name for name, module in self.model.named_modules()}
        for module in self.model.get_decoder().modules():
            if isinstance(module, torch.nn.ModuleList) and len(module) == count:
                return module, names[module]
        raise Error(f"{type(self.model).__name__} has no list of its {count} blocks")

    def holder_of(self, name: str) -> str:
        """The name under which the checkpoint has a parameter that may be tied."""
        return name if name in self.sources else self.model.all_tied_weights_keys.get(name, name)

    @contextlib.contextmanager
    def loaded(self, names: list[str]) -> Iterator[dict[str, torch.Tensor]]:
        values: dict[str, torch.Tensor] = {}
        for holder in {self.holder_of(name) for name in names} & self.sources.keys():
            for name, each in self.sources[holder].read().items():
                outline = self._outlines[name]
                if each.shape != outline.shape:
                    shapes = (
                        f"{[*each.shape]} in {self.path}, but the model's is {[*outline.shape]}"
                    )
                    raise Error(f"{name} is {shapes}")
                values[name] = torch.empty_like(outline, device=self.device).copy_(each)
        for name in names:
            if self.holder_of(name) not in values:
                raise Error(f"{self.path} has no tensor for the model's {name}")
            values[name] = values[self.holder_of(name)]
        self.model.load_state_dict(values, strict=False, assign=True)
        try:
            yield values
        finally:
            self.model.load_state_dict({n: self._outlines[n] for n in values}, False, assign=True)
            values.clear()

    def _forward(self, tokens: torch.Tensor, stand_in: Callable[..., torch.Tensor]) -> Any:
        """The logits, with `stand_in(index, hidden, *arguments)` in the place of each block."""

        def forward(index: int, hidden_states: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
            if not self._knows_extras:
                block, self._knows_extras = self.blocks[index], True
                with self.loaded(self.names[index]):
                    output = type(block).forward(block, hidden_states.clone(), *args, **kwargs)
                self._extras = None if torch.is_tensor(output) else tuple(output[1:])
            hidden = stand_in(index, hidden_states, args, kwargs)
            return hidden if self._extras is None else (hidden, *self._extras)

        for index, block in enumerate(self.blocks):
            block.forward = partial(forward, index)
        try:
            with contextlib.suppress(_Stop):
                return self.model(input_ids=tokens.to(self.device), use_cache=False).logits
        finally:
            for block in self.blocks:
                del block.forward

    def start(self, batches: list[torch.Tensor]) -> list[Batch]:
        """Takes batches of tokens as far as the first block."""

        def note(batch: Batch, index: int, hidden: torch.Tensor, args: Any, kwargs: Any) -> Any:
            if index != len(batch.arguments) or (index > 0 and hidden is not batch.hidden):
                raise Error(f"{type(self.model).__name__} does more than run its blocks in turn")
            batch.hidden = hidden
            batch.arguments.append((args, copy.copy(kwargs)))
            if index == len(self.blocks) - 1:
                raise _Stop
            return hidden

        started = [Batch(tokens) for tokens in batches]
        with self.loaded(self.outer_names):
            for batch in started:
                self._forward(batch.tokens, partial(note, batch))
        return started

    def advance(self, index: int, batches: list[Batch]) -> None:
        """Takes them through a block whose parameters are loaded."""
        for batch in batches:
            args, kwargs = batch.arguments[index]
            output = self.blocks[index](batch.hidden, *args, **kwargs)
            batch.hidden = output if self._extras is None else output[0]

    def logits(self, batch: Batch) -> Any:
        """Of a batch that has passed every block, while the outer parameters are loaded."""
        return self._forward(batch.tokens, lambda *_: batch.hidden)

    def input_of_head(self, batch: Batch) -> torch.Tensor:
        """The same, but for what the output layer would multiply."""
        inputs: list[torch.Tensor] = []

        def stop(_: Any, args: Any) -> None:
            inputs.append(args[0])
            raise _Stop

        with self.model.get_output_embeddings().register_forward_pre_hook(stop):
            self.logits(batch)
        return inputs[0]
