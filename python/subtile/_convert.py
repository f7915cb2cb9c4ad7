"""Writing a whole model in another container or format."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from subtile import _core
from subtile._core import Tensor
from subtile._files import Model, PathLike, _encode, load


@dataclass(frozen=True)
class ConvertedTensor:
    """What a conversion did with one tensor."""

    name: str
    shape: tuple[int, ...]
    source_format: str
    format: str
    #: What it takes in the output, scales included.
    bytes: int
    #: The norm of the change over that of the source. Zero only if no value changed.
    error: float
    #: Why it does not have the format that was asked for. Empty if it has.
    note: str


def mixtures() -> list[str]:
    """The names of llama-quantize's mixtures that `convert` takes."""
    return _core.mixtures()


def convert(
    model: Model | PathLike,
    path: PathLike,
    format: str | None = None,
    *,
    tensors: Iterable[str] = (),
    pure: bool = False,
    imatrix: PathLike | None = None,
    quantizer: Callable[[str, Tensor, str], Tensor] | None = None,
    dry_run: bool = False,
    progress: Callable[[ConvertedTensor, int, int], object] | None = None,
) -> list[ConvertedTensor]:
    """Writes a model as the command `subtile convert` does. `format` is a format or a mixture.

    `quantizer(name, source, format)` takes the place of `quantize` for each tensor whose format
    changes. With one, a mixture has the types that it has under an importance matrix. `progress` is
    called for each tensor, with the number done and the number in all.
    """
    mixture = format if format is not None and format.lower() in mixtures() else ""

    def announce(row: tuple[Any, ...], done: int, count: int) -> None:
        if progress is not None:
            progress(ConvertedTensor(*row), done, count)

    rows = _core.convert(
        (model if isinstance(model, Model) else load(model))._native,
        os.fsencode(path),
        None if mixture else format,
        mixture,
        [_encode(name) for name in ([tensors] if isinstance(tensors, str) else tensors)],
        pure,
        os.fsencode(imatrix or ""),
        dry_run,
        quantizer,
        announce,
    )
    return [ConvertedTensor(*row) for row in rows]
