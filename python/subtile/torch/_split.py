"""A stack of experts that no one packed tensor holds, as a module in place of its parameter.

Gate and up may differ in format, and with act-order each expert has its own order of columns. The
module has a parameter `rows{R}` for the block of all experts' rows that starts at row R, or else
one parameter `rows{R}_expert{E}` for each expert's part of that block.
"""

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import torch

from subtile.torch._tensor import multiply_by

#: The end of the name of a part, in a model and in its saved folder.
PART = r"(?<=_proj)\.rows(\d+)(?:_expert(\d+))?$"


def part_name(row: int, expert: int | None = None) -> str:
    return f"rows{row}" if expert is None else f"rows{row}_expert{expert}"


def place_of(name: str) -> tuple[str, int, int] | None:
    """For the name of a part: its stack's name, its first row and its first expert."""
    match = re.search(PART, name)
    return match and (name[: match.start()], int(match[1]), int(match[2] or 0))


def _blocks(parts: Mapping[str, Any]) -> list[list[Any]]:
    """In the order of their rows, and then of their experts. A name that has no place is first."""
    blocks = defaultdict(list)
    places = {name: (place_of(f"_proj.{name}") or ("", 0, 0))[1:] for name in parts}
    for name in sorted(parts, key=places.__getitem__):
        blocks[places[name][0]].append(parts[name])
    return [*blocks.values()]


def join(parts: Mapping[str, torch.Tensor]) -> torch.Tensor:
    """The stack `[E, N, K]` of these named parts."""
    blocks = _blocks(parts)
    return torch.cat([each[0] if each[0].dim() == 3 else torch.stack(each) for each in blocks], 1)


class SplitStack(torch.nn.Module):
    """It is called as `Experts` is. Stored pickles name it."""

    def __init__(self, shape: torch.Size, parts: Mapping[str, torch.nn.Parameter]) -> None:
        super().__init__()
        self.shape = shape
        for name, part in parts.items():
            self.register_parameter(name, part)
        self.blocks = _blocks({name: name for name in parts})

    def _parts_by_block(self) -> list[list[Any]]:
        return [[self._parameters[name] for name in names] for names in self.blocks]

    def forward(self, x: torch.Tensor, experts: torch.Tensor) -> torch.Tensor:
        return torch.cat([_multiply_block(x, each, experts) for each in self._parts_by_block()], -1)

    def __getitem__(self, expert: int | torch.Tensor) -> torch.Tensor:
        """One expert's decoded matrix, for a model's own loop over its experts."""
        stacks = (each[0] if each[0].dim() == 3 else each for each in self._parts_by_block())
        return torch.cat([each[int(expert)] for each in stacks])

    def dequantize(self) -> torch.Tensor:
        return join(dict(self.named_parameters()))


def _multiply_block(x: torch.Tensor, parts: list[Any], experts: torch.Tensor) -> torch.Tensor:
    first = parts[0]
    if first.dim() == 2:
        y: torch.Tensor = _multiply_each(x, parts, experts)
        return y
    return multiply_by(x, first, None, experts, first.shape[1])


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _multiply_each(x: torch.Tensor, matrices: list[Any], experts: torch.Tensor) -> torch.Tensor:
    """It waits for the device to learn which experts were chosen."""
    rows = x if x.dim() > experts.dim() else x[..., None, :].expand(*experts.shape, -1)
    y = x.new_zeros(*experts.shape, len(matrices[0]))
    for expert in set(experts.flatten().tolist()) & set(range(len(matrices))):
        chosen = (experts == expert).nonzero(as_tuple=True)
        y[chosen] = multiply_by(rows[chosen], matrices[expert], None, None, y.shape[-1])
    return y


def split_stacks(model: torch.nn.Module) -> dict[str, SplitStack]:
    return {name: each for name, each in model.named_modules() if isinstance(each, SplitStack)}
