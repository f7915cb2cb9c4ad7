"""Gives a module another `forward` by changing its class, as PyTorch's parametrisations do.

A `forward` in the instance, or a hook, would work too. But `torch.compile` checks either with a
dozen guards for each module and step, and a decoding step waits for those checks.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch

#: Makes the new `forward` from the one that the module's class has.
Wrapper = Callable[[Callable[..., Any]], Callable[..., Any]]


@functools.cache
def _subclass(base: Any, wrapper: Wrapper) -> Any:
    def reduce(module: torch.nn.Module, protocol: int) -> Any:
        return blank, (base, wrapper), module.__getstate__()

    # Transformers finds modules by the names of their classes, and reads their signatures.
    members = {
        "__module__": base.__module__,
        "__reduce_ex__": reduce,
        "forward": functools.wraps(base.forward)(wrapper(base.forward)),
        "_has_wrapped_forward": True,
    }
    return type(base.__name__, (base,), members)


def blank(base: Any, wrapper: Wrapper) -> Any:
    """Stored pickles call it, and name the wrapper."""
    return object.__new__(_subclass(base, wrapper))


def wrap_forward(module: torch.nn.Module, wrapper: Wrapper) -> None:
    module.__class__ = _subclass(module.__class__, wrapper)  # type: ignore[arg-type]


def can_wrap_forward(module: torch.nn.Module) -> bool:
    """False where it is wrapped already, or where the instance has a `forward` of its own."""
    return not (hasattr(module, "_has_wrapped_forward") or "forward" in vars(module))
