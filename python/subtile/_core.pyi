from collections.abc import Callable, Sequence
from typing import Any, final

version: str

class Error(RuntimeError):
    """What a failed call raises. Its message is one line that names the cause."""

@final
class Tensor:
    """Values of one format on one device. Views share its storage and keep it alive."""

    @property
    def shape(self) -> tuple[int, ...]:
        """Slowest dimension first."""
    @property
    def format(self) -> str:
        """The name, in lower case, such as `q4_k`."""
    @property
    def device(self) -> str:
        """As `devices` names it."""
    @property
    def bytes(self) -> int:
        """The bytes that hold the values, scales included."""
    @property
    def size(self) -> int:
        """The number of values."""
    @property
    def strides(self) -> tuple[int, ...]:
        """In elements."""
    @property
    def is_dense(self) -> bool:
        """Whether the values lie in row-major order, in bytes that hold no others."""
    @property
    def is_quantized(self) -> bool:
        """False for plain elements, true where values share scales."""
    def permute(self, order: Sequence[int]) -> Tensor:
        """A view whose dimension i is this tensor's `order[i]`."""
    def reshape(self, shape: Sequence[int]) -> Tensor:
        """A view, or an error if that takes a copy. One extent may be -1."""
    def broadcast(self, shape: Sequence[int]) -> Tensor:
        """A view that repeats values along new leading dimensions and those of extent 1."""
    def __getitem__(self, key: int | slice | tuple[int | slice, ...], /) -> Tensor: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...
    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any: ...
    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any: ...

@final
class Weights:
    """A matrix `[N, K]`, or experts `[E, N, K]`, in the layout that one device's kernels read."""

    @property
    def shape(self) -> tuple[int, ...]:
        """Slowest dimension first."""
    @property
    def format(self) -> str:
        """The name, in lower case, such as `q4_k`."""
    @property
    def device(self) -> str:
        """As `devices` names it."""
    @property
    def bytes(self) -> int:
        """The memory that it takes on the device, padding included."""
    def clone(self) -> Weights:
        """The same weights in storage of their own."""
    def slice(self, dimension: int, start: int, stop: int) -> Weights:
        """A part, in storage of its own."""
    def reload(self, source: Any, stream: int | None = None) -> None:
        """Replaces the values in place, from an array or weights of the same shape and format."""

@final
class Options:
    def __init__(
        self,
        activations: str = "exact",
        gate: str | None = None,
        accumulate: bool = False,
        transposed: bool = False,
        batch_invariant: bool = False,
        overlap: bool = True,
        plan: str = "",
    ) -> None: ...

@final
class Model:
    def tensor(self, name: bytes, /) -> Tensor: ...
    def contains(self, name: bytes, /) -> bool: ...
    def container(self) -> str: ...
    def only_tensor(self) -> Tensor: ...
    def problems(self) -> list[str]: ...
    def is_harmless(self, name: bytes, /) -> bool: ...
    def check(self, unused: Sequence[bytes], config: str, /) -> None: ...
    def files(self) -> list[bytes]: ...
    def tensors(self) -> list[tuple[str, tuple[int, ...], str, int, str]]: ...
    def metadata(self) -> dict[str, str]: ...

def mixtures() -> list[str]: ...
def convert(
    model: Model,
    path: bytes,
    format: str | None,
    mixture: str,
    tensors: Sequence[bytes],
    pure: bool,
    imatrix: bytes,
    dry_run: bool,
    quantizer: Callable[[str, Tensor, str], Tensor] | None,
    progress: Callable[[tuple[Any, ...], int, int], object] | None,
    /,
) -> list[tuple[Any, ...]]: ...
def from_capsule(capsule: object, /) -> Tensor: ...
def view(buffer: Tensor, shape: Sequence[int], format: str, /) -> Tensor: ...
def take_rows(tensor: Tensor, rows: Sequence[int], /) -> Tensor: ...
def block_size(format: str, /) -> int: ...
def empty(shape: Sequence[int], format: str, device: str, /) -> Tensor: ...
def random(shape: Sequence[int], format: str, seed: int, /) -> Tensor: ...
def copy(target: Tensor, source: Tensor, stream: int, /) -> None: ...
def to(tensor: Tensor, device: str, /) -> Tensor: ...
def dense(tensor: Tensor, /) -> Tensor: ...
def quantize(
    tensor: Tensor, format: str, importance: Tensor | None, covariance: Tensor | None, /
) -> Tensor: ...
def dequantize(tensor: Tensor, format: str, /) -> Tensor: ...
def prepare(tensor: Tensor, device: str, /) -> Weights: ...
def prepare_shard(
    tensor: Tensor, device: str, dimension: int, start: int, stop: int, /
) -> Weights: ...
def prepared_bytes(tensor: Tensor, device: str, /) -> int: ...
def prepared_bytes_of_shape(shape: Sequence[int], format: str, device: str, /) -> int: ...
def prepare_into(tensor: Tensor, storage: Tensor, /) -> Weights: ...
def group(parts: Sequence[Weights], /) -> Weights: ...
def unprepare(weights: Weights, /) -> Tensor: ...
def join(parts: Sequence[Weights], /) -> Weights: ...
def dequantize_weights(weights: Weights, format: str, stream: int, /) -> Tensor: ...

# Each `object` is a Tensor or a DLPack capsule.
def gather_rows(weights: Weights, indices: object, rows: object, stream: int, /) -> None: ...
def multiply(
    x: object,
    weights: Weights,
    y: object,
    options: Options,
    bias: object | None,
    experts: object | None,
    workspace: Tensor | Callable[[int, int], object] | None,
    stream: int,
    routing_weights: object | None = None,
    residual: object | None = None,
) -> None: ...
def explain(
    x: Tensor,
    weights: Weights,
    options: Options,
    bias: Tensor | None,
    experts: Tensor | None,
    routing_weights: Tensor | None = None,
    residual: Tensor | None = None,
) -> tuple[str, list[str], int]: ...
def moe(
    x: object,
    gate_up: Weights,
    down: Weights,
    experts: object,
    routing_weights: object,
    y: object,
    options: Options,
    gate_up_bias: object | None,
    down_bias: object | None,
    residual: object | None,
    workspace: Tensor | Callable[[int, int], object] | None,
    stream: int,
) -> None: ...
def moe_workspace_bytes(
    x: Tensor,
    gate_up: Weights,
    down: Weights,
    experts: Tensor,
    routing_weights: Tensor,
    options: Options,
    gate_up_bias: Tensor | None,
    down_bias: Tensor | None,
    residual: Tensor | None,
) -> int: ...
def load(path: bytes, gptq_version: int, /) -> Model: ...
def save(path: bytes, names: Sequence[bytes], tensors: Sequence[Tensor], /) -> None: ...
def device_name(device: str, /) -> str: ...
def devices() -> list[str]: ...
def formats() -> list[str]: ...
def synchronize(device: str, stream: int, /) -> None: ...
def threads() -> int: ...
def set_threads(count: int, /) -> None: ...
def use_openmp_of(library: bytes, /) -> bool: ...
