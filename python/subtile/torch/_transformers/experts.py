"""The forward pass of Transformers' fused experts, over packed stacks."""

import inspect
from typing import Any

import torch
from transformers.integrations import moe

from subtile.torch._checkpoint import METHOD
from subtile.torch._fusion import gate_of
from subtile.torch._operators import is_compiling, is_inference, run_experts
from subtile.torch._split import SplitStack, split_stacks
from subtile.torch._state import packed_parameters
from subtile.torch._tensor import PackedTensor, multiply_by


def _project(
    module: Any, name: str, x: torch.Tensor, experts: torch.Tensor, **fused: Any
) -> torch.Tensor:
    weight = getattr(module, name)
    if isinstance(weight, SplitStack):
        return weight(x, experts)  # type: ignore[no-any-return]
    bias = getattr(module, f"{name}_bias") if module.has_bias else None
    features = weight.shape[-1 if module.is_transposed else -2] // (2 if fused.get("gate") else 1)
    return multiply_by(x, weight, bias, experts, features, **fused)


def _run_whole(
    module: Any, x: torch.Tensor, experts: torch.Tensor, routing: torch.Tensor, gate: str
) -> torch.Tensor:
    gate_up, down = module.gate_up_proj, module.down_proj
    biases = (module.gate_up_proj_bias, module.down_proj_bias) if module.has_bias else (None, None)
    rest = experts, routing, gate, biases, down.shape[-1 if module.is_transposed else -2]
    if is_compiling() or gate_up.packed.operand is None:
        return run_experts(x, None, (gate_up, down), *rest)
    operands = gate_up.packed.operand, down.packed.operand
    return run_experts(x, operands, (gate_up.handle, down.handle), *rest)


def forward(
    module: Any, hidden_states: torch.Tensor, top_k_index: torch.Tensor, top_k_weights: torch.Tensor
) -> Any:
    """`[M, K]`, and the experts and weights `[M, T]` of each token, give `[M, K]`."""
    first = "gate_up_proj" if module.has_gate else "up_proj"
    stacks = getattr(module, first), module.down_proj
    if not all(isinstance(each, (PackedTensor, SplitStack)) for each in stacks):
        own_forward = inspect.unwrap(type(module).forward)
        return own_forward(module, hidden_states, top_k_index, top_k_weights)

    can_fuse = is_inference() and all(isinstance(each, PackedTensor) for each in stacks)
    gate = None
    if can_fuse and module.has_gate and type(module)._apply_gate is moe._default_apply_gate:
        gate = gate_of(module.act_fn)
    has_norm = getattr(module, "has_post_expert_norm", False)
    if gate is not None and not has_norm:
        return _run_whole(module, hidden_states, top_k_index, top_k_weights, gate)

    inner = _project(module, first, hidden_states, top_k_index, gate=gate)
    if gate is None:
        activate = module._apply_gate if module.has_gate else module.act_fn
        inner = activate(inner.flatten(0, 1)).unflatten(0, top_k_index.shape)

    if can_fuse and not has_norm:
        return _project(module, "down_proj", inner, top_k_index, routing=top_k_weights.float())
    outputs = _project(module, "down_proj", inner, top_k_index)
    if has_norm:
        normed = module._apply_post_expert_norm(outputs.flatten(0, 1), top_k_index.flatten())
        outputs = normed.view_as(outputs)
    return (outputs * top_k_weights[..., None]).sum(1).to(hidden_states.dtype)


def enable(model: torch.nn.Module) -> None:
    for module in model.modules():
        if hasattr(module, "has_gate") and (packed_parameters(module) or split_stacks(module)):
            module.config._experts_implementation_internal = METHOD  # type: ignore[union-attr]


moe.ALL_EXPERTS_FUNCTIONS.register(METHOD, forward)
