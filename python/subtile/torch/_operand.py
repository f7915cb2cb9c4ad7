"""Prepared weights in PyTorch's memory, and the handles by which its operators name them.

An operator takes only tensors and numbers. So it gets a *handle*: a small tensor on the weights'
device, whose address is a key here. Unlike a number, a handle lets all layers of one shape share
compiled code, and it keeps the weights alive for as long as autograd holds it.
"""

import uuid
import weakref
from typing import NamedTuple

import torch
import torch._dynamo
from torch.utils.dlpack import to_dlpack

import subtile
from subtile import Array, Error, Tensor, Weights, _core, _files
from subtile._products import Activations, Gate, Shard

#: The types that x may have, by the names of their formats.
FORMATS = {torch.float32: "f32", torch.float16: "f16", torch.bfloat16: "bf16"}
DTYPES = {format: dtype for dtype, format in FORMATS.items()}
_STORAGE_ALIGNMENT = 256


class Settings(NamedTuple):
    activations: Activations = "exact"
    batch_invariant: bool = False


class Operand:
    """Weights, with the options of their products."""

    def __init__(self, weights: Weights, settings: Settings) -> None:
        self.weights = weights
        self.settings = settings
        gates: list[Gate | None] = [None, "silu", "gelu", "gelu_tanh"]
        self.options: dict[str | None, _core.Options] = {
            gate: _core.Options(settings.activations, gate, batch_invariant=settings[1])
            for gate in gates
        }
        #: Whether a CUDA graph of the user's holds the weights' address.
        self.is_captured = False
        #: For weights that are a part of a tensor: which part, and that tensor.
        self.shard: Shard | None = None
        self.whole: Tensor | None = None

    def source(self) -> Tensor:
        """The packed tensor on the host, from which the weights can be prepared again."""
        if self.whole is None:
            return subtile.unprepare(self.weights)
        again = subtile.prepare(self.whole, self.weights.device, shard=self.shard)
        if not torch.equal(to_torch(again), to_torch(self.weights)):
            raise Error(
                "a shard's weights, or the tensor that it was cut from, have been rewritten"
            )
        return self.whole

    def clone(self) -> "Operand":
        other = Operand(self.weights.clone(), self.settings)
        other.shard, other.whole = self.shard, self.whole
        return other


def to_torch(source: Array | Weights, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    """A copy of any values. Plain elements keep their type, and others are decoded to `dtype`."""
    if not isinstance(source, Weights):
        source = subtile.from_dlpack(source)
        if not source.is_quantized:
            return torch.from_dlpack(_files.owned_copy(source, source.device))
    return torch.from_dlpack(subtile.dequantize(source, FORMATS.get(dtype, "f32"))).to(dtype)


def prepare(
    source: Tensor, device: torch.device | str, settings: Settings, shard: Shard | None = None
) -> Operand:
    # PyTorch's plain `cuda` is the current card, and ours is the first.
    device = torch.empty(0, device=device).device
    if shard is not None:
        operand = Operand(subtile.prepare(source, device, shard=shard), settings)
        operand.shard, operand.whole = shard, subtile.to(source, "cpu")
        return operand
    # From PyTorch's allocator, the weights reuse what a dense layer has freed, and are counted.
    size = subtile.prepared_bytes(source, device)
    with torch.inference_mode(False):
        memory = torch.empty(size + _STORAGE_ALIGNMENT, dtype=torch.uint8, device=device)
    storage = memory[-memory.data_ptr() % _STORAGE_ALIGNMENT :]
    return Operand(subtile.prepare(source, storage=storage), settings)


_operands: dict[int, Operand] = {}
# No address names weights twice. `torch.compile` replays a CUDA graph for as long as its inputs
# have the same addresses, and would then read weights that are gone.
_spent: list[torch.Tensor] = []


def make_handle(operand: Operand) -> torch.Tensor:
    # Autograd could not save a tensor that was made in inference mode.
    with torch.inference_mode(False):
        # Inductor's freezing merges constants that are equal, and inlines those of up to 8 values.
        unique = [*uuid.uuid4().bytes]
        memory = torch.tensor(unique, dtype=torch.uint8, device=operand.weights.device)
        handle = torch.from_dlpack(to_dlpack(memory))  # Its storage is its own, and can end.
    _spent.append(memory)
    torch._dynamo.mark_static_address(handle, guard=False)  # A CUDA graph must not copy it.
    vars(operand.weights)["_handle"] = weakref.ref(handle)  # `reload` raises its version.
    _operands[handle.data_ptr()] = operand
    weakref.finalize(handle.untyped_storage(), _operands.pop, handle.data_ptr(), None)
    return handle


def operand_of(handle: torch.Tensor) -> Operand:
    try:
        return _operands[handle.data_ptr()]
    except KeyError:
        raise Error(
            "this is a copy of a packed weight's handle, which names no weights; "
            "save an exported program before `run_decompositions`, which leaves only the handles"
        ) from None
