"""Runs q, k and v as one launch, and gate and up as another, in a model that keeps its modules.

An eager step's time is the host's time for its launches, so RMS norms become fewer launches too.
Only the modules of Transformers are fused, since their code is known not to write to x between
the projections, and only while no derivative is recorded.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn.modules import module as modules

from subtile.torch._group import Group
from subtile.torch._layers import Linear
from subtile.torch._operators import is_compiling, is_exporting, is_inference
from subtile.torch._subclasses import can_wrap_forward, wrap_forward

_GATE_AND_UP = ("gate_proj", "up_proj")
_SHARED_INPUTS = [("q_proj", "k_proj", "v_proj"), ("query", "key", "value"), _GATE_AND_UP]
_GATES = {
    "SiLU": "silu",
    "SiLUActivation": "silu",
    "GELUActivation": "gelu",
    "GELUTanh": "gelu_tanh",
}
# Attention kernels read their inputs in 16 bytes.
_WIDTH_MULTIPLE = 8
_CODE = ("co_code", "co_names", "co_consts")


def gate_of(activation: object) -> str | None:
    """The gate that a product can apply in place of this module."""
    return _GATES.get(type(activation).__name__)


class SharedInput:
    """Layers that their parent calls in turn with one x. The first computes all their outputs.

    The parent's `forward` arms it, so a layer that is called from elsewhere runs by itself.
    """

    def __init__(self, layers: list[Linear]) -> None:
        self.group = Group([layer._parameters for layer in layers])
        self.last = len(layers) - 1
        self.is_armed = False
        #: False once an output went unused, as in cross-attention.
        self.is_useful = True
        self.pending: tuple[torch.Tensor, list[torch.Tensor]] | None = None

    def arm(self) -> None:
        if self.pending is not None:
            self.pending, self.is_useful = None, False
        self.is_armed = self.is_useful

    def output(self, index: int, x: torch.Tensor) -> torch.Tensor | None:
        if index == 0:
            return self._run(x) if self.is_armed else None
        pending = self.pending
        if pending is None or pending[0] is not x:
            return None
        if index == self.last:
            self.pending = None
        return pending[1][index]

    def _run(self, x: torch.Tensor) -> torch.Tensor | None:
        self.is_armed = False
        # The parts of several rows are strided. Copying them is free only in compiled code.
        if not is_compiling() and x.numel() != x.shape[-1]:
            return None
        y = self.group.multiply(x)
        if y is None:
            return None
        outputs = [*y.unsafe_split_with_sizes(self.group.widths, -1)]
        if is_compiling():
            outputs = [each.contiguous() for each in outputs]
        self.pending = (x, outputs)
        return outputs[0]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"is_armed": False, "pending": None}


def with_shared_input(own: Callable[..., Any]) -> Callable[..., Any]:
    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        if not self.training and is_inference() and not is_exporting():
            self._shared_input.arm()
        return own(self, *args, **kwargs)

    return forward


def _is_unwatched(module: torch.nn.Module) -> bool:
    return not (module._forward_hooks or module._forward_pre_hooks or "forward" in module.__dict__)


def with_fused_gate(own: Callable[..., Any]) -> Callable[..., Any]:
    """For a gated MLP, whose gate becomes the epilogue of the first launch."""

    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        children, (group, own_gate, own_up) = self._modules, self._gate_and_up
        gate, up, activation = children["gate_proj"], children["up_proj"], children["act_fn"]
        name, y = gate_of(activation), None
        # An adapter wraps a layer, and a hook wants to see it called.
        if (
            name is not None
            and len(args) == 1
            and gate is own_gate
            and up is own_up
            and _is_unwatched(gate)
            and _is_unwatched(up)
            and _is_unwatched(activation)
            and not (modules._global_forward_hooks or modules._global_forward_pre_hooks)
        ):
            y = group.multiply(args[0], name)
        return own(self, *args, **kwargs) if y is None else children["down_proj"](y)

    return forward


def _gated(self: Any, x: Any) -> Any:
    return self.down_proj(self.act_fn(self.gate_proj(x)) * self.up_proj(x))


def _gated_with_a_variable(self: Any, x: Any) -> Any:
    y = self.down_proj(self.act_fn(self.gate_proj(x)) * self.up_proj(x))
    return y


def _norm_in_steps(self: Any, x: Any) -> Any:
    dtype = x.dtype
    x = x.to(torch.float32)
    squares = x.pow(2).mean(-1, keepdim=True)
    x = x * torch.rsqrt(squares + self.variance_epsilon)
    return self.weight * x.to(dtype)


def with_fused_norm(_: Callable[..., Any]) -> Callable[..., Any]:
    """`_norm_in_steps` in two launches for its eight."""

    def forward(self: Any, hidden_states: torch.Tensor) -> Any:
        shape = hidden_states.shape[-1:]
        return self.weight * torch.rms_norm(hidden_states, shape, None, self.variance_epsilon)

    return forward


def _computes(module: torch.nn.Module, *functions: Any) -> bool:
    """Whether its `forward` is, instruction for instruction, one of these."""
    code = getattr(type(module).forward, "__code__", None)
    return any(
        all(getattr(code, part, None) == getattr(each.__code__, part) for part in _CODE)
        for each in functions
    )


def _is_plain_mlp(module: torch.nn.Module) -> bool:
    has_children = {"down_proj", "act_fn"} <= module._modules.keys()
    return has_children and _computes(module, _gated, _gated_with_a_variable)


def _fuse_module(parent: Any) -> None:
    if _computes(parent, _norm_in_steps):
        wrap_forward(parent, with_fused_norm)
    for names in _SHARED_INPUTS:
        layers: list[Any] = [parent._modules.get(name) for name in names]
        if not all(type(each) is Linear and each.shared_input is None for each in layers):
            continue
        if names == _GATE_AND_UP and _is_plain_mlp(parent):
            parent._gate_and_up = (Group([layer._parameters for layer in layers]), *layers)
            wrap_forward(parent, with_fused_gate)
        elif all(each.out_features % _WIDTH_MULTIPLE == 0 for each in layers):
            parent._shared_input = SharedInput(layers)
            wrap_forward(parent, with_shared_input)
            for index, layer in enumerate(layers):
                layer.shared_input = (parent._shared_input, index)
        return


def fuse(model: torch.nn.Module) -> None:
    for module in model.modules():
        if type(module).__module__.startswith("transformers.models.") and can_wrap_forward(module):
            _fuse_module(module)
