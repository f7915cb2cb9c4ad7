"""Models in files, and tensors as bytes."""

import copyreg
import json
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from subtile import _core
from subtile._arrays import Array, read
from subtile._core import Error, Tensor
from subtile._streams import run_in_order, with_cached_memory

PathLike = str | os.PathLike[str]
_ONLY_NAME = "tensor"


def _encode(name: str) -> bytes:
    return name.encode("utf-8", "surrogateescape")


@dataclass(frozen=True, slots=True)
class TensorInfo:
    """What a model's headers say about one tensor."""

    name: str
    shape: tuple[int, ...]
    format: str
    bytes: int
    #: Why the tensor cannot be read. Empty if it can.
    problem: str


class MissingTensorError(Error, KeyError):
    """An `Error` that a mapping's users can also catch as they would expect."""

    #: Throws the error with the nearest names. That searches them all, so it waits to be shown.
    search: Callable[[], object] | None = None

    def __str__(self) -> str:
        try:
            if self.search:
                self.search()
        except Error as error:
            return str(error)
        return Error.__str__(self)

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return MissingTensorError, (str(self),)


class Model(Mapping[str, Tensor]):
    """Named, read-only tensors in memory-mapped files. `load` makes one."""

    def __init__(self, native: _core.Model) -> None:
        self._native = native
        #: `gguf`, `safetensors` or `npy`.
        self.container = native.container()
        #: The files that hold the tensors.
        self.files = [os.fsdecode(path) for path in native.files()]
        #: Every tensor, in the files' order.
        self.tensors = [TensorInfo(*row) for row in native.tensors()]

    @cached_property
    def metadata(self) -> dict[str, Any]:
        """GGUF's keys, safetensors' `__metadata__`, and the keys of `config.json`."""
        return {key: json.loads(text) for key, text in self._native.metadata().items()}

    def only_tensor(self) -> Tensor:
        """The tensor of a model that has just one, as an npy file does."""
        return self._native.only_tensor()

    @cached_property
    def problems(self) -> list[str]:
        """The methods, settings and arrays that are not implemented, and the unreadable tensors."""
        return self._native.problems()

    def is_harmless(self, name: str) -> bool:
        """Whether the model gives the same results without that tensor."""
        return self._native.is_harmless(_encode(name))

    def check(self, *, unused: Iterable[str] = (), config: Mapping[str, Any] | None = None) -> None:
        """Raises `Error` unless running the tensors gives the model's results.

        That takes no `problems`, only harmless tensors among those that the caller leaves `unused`,
        and for a GGUF nothing that contradicts `config`, a Transformers configuration.
        """
        text = "" if config is None else json.dumps(dict(config), default=str)
        self._native.check([_encode(name) for name in unused], text)

    def __getitem__(self, name: str) -> Tensor:
        if name in self:
            return self._native.tensor(_encode(name))
        error = MissingTensorError(f"the model has no tensor {name!r}")
        error.search = partial(self._native.tensor, _encode(str(name)))
        raise error

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self._native.contains(_encode(name))

    def __iter__(self) -> Iterator[str]:
        return (info.name for info in self.tensors)

    def __len__(self) -> int:
        return len(self.tensors)


def load(path: PathLike, *, gptq_version: int = 0) -> Model:
    """Opens a GGUF, safetensors or npy file, or a model folder, and reads only headers."""
    return Model(_core.load(os.fsencode(path), gptq_version))


def save(path: PathLike, tensors: Mapping[str, Array] | Array) -> None:
    """Writes named arrays, or one array, unchanged to a `.gguf`, `.safetensors` or `.npy` file."""
    named = tensors if isinstance(tensors, Mapping) else {_ONLY_NAME: tensors}
    names, arrays = [_encode(name) for name in named], [read(array) for array in named.values()]
    run_in_order(_core.save, os.fsencode(path), names, arrays)


def owned_copy(tensor: Tensor, device: str = "cpu") -> Tensor:
    """A dense copy that refers to no file and no other library's array."""
    result = with_cached_memory(_core.empty, tensor.shape, tensor.format, device)
    run_in_order(_core.copy, result, tensor, 0)
    return result


def to_bytes(tensor: Tensor) -> bytes:
    """A safetensors file of the tensor: the one form that holds every format and has a version."""
    # Not through pathlib, under which early releases of Python 3.12 keep every name for good.
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/tensor.safetensors"
        save(path, tensor)
        with open(path, "rb") as file:  # noqa: PTH123
            return file.read()


def from_bytes(data: bytes | memoryview, device: str = "cpu") -> Tensor:
    """The inverse of `to_bytes`. Stored pickles call it, so its name and module must stay."""
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/tensor.safetensors"
        with open(path, "wb") as file:  # noqa: PTH123
            file.write(data)
        return owned_copy(load(path)[_ONLY_NAME], device)


copyreg.pickle(Tensor, lambda tensor: (from_bytes, (to_bytes(tensor), tensor.device)))
