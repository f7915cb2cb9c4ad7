"""How vLLM's layers make their weights and multiply by them."""

from typing import Any

import torch
from vllm.model_executor.layers.fused_moe import FusedMoEMethodBase, RoutedExperts
from vllm.model_executor.layers.linear import (
    LinearBase,
    LinearMethodBase,
    ReplicatedLinear,
    UnquantizedLinearMethod,
)
from vllm.model_executor.layers.vocab_parallel_embedding import (
    UnquantizedEmbeddingMethod,
    VocabParallelEmbedding,
)
from vllm.model_executor.utils import set_weight_attrs

from subtile import Error
from subtile.torch._hollow import HollowTensor
from subtile.torch._product import ExpertLayer, Product
from subtile.torch._tensor import PackedTensor

_GATES = ("silu", "gelu", "gelu_tanh")


def method_for(layer: Any, prefix: str) -> Any:
    if isinstance(layer, RoutedExperts):
        return ExpertsMethod(layer, prefix)
    if isinstance(layer, ReplicatedLinear) and {"gate", "router"} & {*prefix.split(".")[-2:]}:
        return UnquantizedLinearMethod()  # Rounding a router would send tokens to other experts.
    return LinearMethod() if isinstance(layer, LinearBase | VocabParallelEmbedding) else None


def _add(layer: Any, name: str, shape: tuple[int, ...], dtype: Any, attributes: Any) -> None:
    layer.register_parameter(name, HollowTensor.parameter(shape, dtype))
    set_weight_attrs(getattr(layer, name), attributes)


def _loaded(weight: torch.Tensor) -> Any:
    if isinstance(weight, HollowTensor):
        raise Error("this model was not read by subtile's loader; pass --load-format subtile")
    return weight


class LinearMethod(LinearMethodBase):  # type: ignore[misc]
    """For linear layers, merged or not, for embeddings and for the output layer."""

    requires_device_loading = False

    def create_weights(
        self,
        layer: Any,
        input_size_per_partition: int,
        output_partition_sizes: list[int],
        input_size: int,
        output_size: int,
        params_dtype: torch.dtype,
        **attributes: Any,
    ) -> None:
        shape = sum(output_partition_sizes), input_size_per_partition
        _add(layer, "weight", shape, params_dtype, attributes | {"output_dim": 0, "input_dim": 1})

    def process_weights_after_loading(self, layer: Any) -> None:
        if isinstance(_loaded(layer.weight), PackedTensor):
            layer.product = Product(layer.weight)
            return
        is_linear = isinstance(layer, LinearBase)
        layer.quant_method = (
            UnquantizedLinearMethod if is_linear else UnquantizedEmbeddingMethod
        )()
        layer.quant_method.process_weights_after_loading(layer)

    def apply(self, layer: Any, x: torch.Tensor, bias: torch.Tensor | None = None) -> Any:
        return layer.product(x, bias)

    def embedding(self, layer: Any, indices: torch.Tensor) -> Any:
        return layer.product.rows(indices)


class ExpertsMethod(FusedMoEMethodBase):  # type: ignore[misc]
    """One call of `subtile.moe` for the whole layer."""

    requires_device_loading = False

    def __init__(self, layer: Any, prefix: str) -> None:
        super().__init__(layer.moe_config)
        self.gate = layer.activation.value
        for feature, is_used in {
            f"the activation {self.gate}": self.gate not in _GATES,
            "a clamped or scaled activation": layer.swiglu_limit or layer.swiglu_alpha,
            "biases": self.moe.has_bias,
        }.items():
            if is_used:
                raise Error(f"{prefix}: subtile's experts for vLLM do not support {feature}")

    def create_weights(
        self,
        layer: Any,
        num_experts: int,
        hidden_size: int,
        intermediate_size_per_partition: int,
        params_dtype: torch.dtype,
        **attributes: Any,
    ) -> None:
        inner = intermediate_size_per_partition
        _add(layer, "w13_weight", (num_experts, 2 * inner, hidden_size), params_dtype, attributes)
        _add(layer, "w2_weight", (num_experts, hidden_size, inner), params_dtype, attributes)

    def process_weights_after_loading(self, layer: Any) -> None:
        layer.product = ExpertLayer(_loaded(layer.w13_weight), _loaded(layer.w2_weight), self.gate)

    def get_fused_moe_quant_config(self, layer: Any) -> None:
        return None

    def apply(
        self,
        layer: Any,
        x: torch.Tensor,
        topk_weights: torch.Tensor,
        topk_ids: torch.Tensor,
        *_: Any,
        **__: Any,
    ) -> Any:
        if layer.expert_map is not None:  # The experts of other ranks become -1, which gives zeros.
            topk_ids = torch.where(topk_ids < 0, -1, layer.expert_map[topk_ids])
        if layer.apply_router_weight_on_input:  # vLLM allows this only with one expert a token.
            x, topk_weights = x * topk_weights.to(x.dtype), torch.ones_like(topk_weights)
        return layer.product(x, topk_ids, topk_weights)
