"""The quantisation method, which vLLM looks up by name."""

from typing import Any, Self

import torch
from vllm.model_executor.layers.quantization import QuantizationConfig, register_quantization_config

from subtile.vllm import NAME


@register_quantization_config(NAME)
class SubtileConfig(QuantizationConfig):  # type: ignore[misc]
    """It holds nothing: the checkpoint reader interprets a model's `quantization_config`."""

    def get_name(self) -> str:
        return NAME

    def get_supported_act_dtypes(self) -> list[torch.dtype]:
        return [torch.float16, torch.bfloat16, torch.float32]

    @classmethod
    def get_min_capability(cls) -> int:
        return 80

    @staticmethod
    def get_config_filenames() -> list[str]:
        return []

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls()

    @classmethod
    def override_quantization_method(
        cls, hf_quant_cfg: dict[str, Any], user_quant: str | None, hf_config: Any = None
    ) -> str | None:
        return NAME if user_quant == NAME else None

    def get_quant_method(self, layer: torch.nn.Module, prefix: str) -> Any:
        from subtile.vllm._methods import method_for

        return method_for(layer, prefix)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A worker unpickles this before it looks for the loader, which is slow to import."""
        from subtile.vllm import _loading  # noqa: F401 (it registers the loader)

        self.__dict__.update(state)
