"""The quantiser by which Transformers loads and saves packed models."""

import contextlib
import math
from collections.abc import Collection
from typing import Any

import torch
from transformers.core_model_loading import ConversionOps, WeightConverter
from transformers.integrations.accelerate import get_device
from transformers.quantizers import HfQuantizer, register_quantization_config, register_quantizer
from transformers.utils.quantization_config import QuantizationConfigMixin

import subtile
from subtile import Error, _core
from subtile._products import Activations
from subtile.torch._checkpoint import METHOD, Checkpoint
from subtile.torch._gguf import open_checkpoint
from subtile.torch._packer import Packer, assign, unpack
from subtile.torch._split import PART
from subtile.torch._stored import StoredTensor
from subtile.torch._transformers import experts, saving

_SAMPLE_SHAPE = (128, 1024)


@register_quantization_config(METHOD)
class SubtileConfig(QuantizationConfigMixin):  # type: ignore[misc]
    """Pass it to `from_pretrained` as `quantization_config`. Its arguments are those of `swap`."""

    #: While `subtile.torch.from_pretrained` runs, the checkpoint that it has opened.
    checkpoint: Checkpoint | None = None

    def __init__(
        self,
        format: str | None = None,
        skip: Collection[str] | None = None,
        activations: Activations = "exact",
        embeddings: bool = False,
        quant_method: str = METHOD,
    ) -> None:
        if format is not None:
            subtile.quantize(torch.zeros(1, _core.block_size(format), device="cpu"), format)
        _core.Options(activations)  # Like the line above, it raises for a bad name.
        self.quant_method = quant_method
        self.format = format
        self.skip = None if skip is None else [skip] if isinstance(skip, str) else [*skip]
        self.activations = activations
        self.embeddings = embeddings

    def to_dict(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "checkpoint"}


class _Pack(ConversionOps):  # type: ignore[misc]
    def __init__(self, quantizer: "SubtileQuantizer") -> None:
        self.quantizer = quantizer

    def convert(self, tensors: dict[str, Any], source_patterns: list[str], **_: Any) -> Any:
        values = {n: each[0] if isinstance(each, list) else each for n, each in tensors.items()}
        return {n: self.quantizer.pack(n, source_patterns[0], each) for n, each in values.items()}


@register_quantizer(METHOD)
class SubtileQuantizer(HfQuantizer):  # type: ignore[misc]
    is_trainable = True
    is_compileable = True

    def __init__(self, quantization_config: SubtileConfig, **kwargs: Any) -> None:
        super().__init__(quantization_config, **kwargs)
        # A saved model is loaded as it was saved, its dense layers included.
        self._format = None if kwargs.get("pre_quantized") else quantization_config.format
        # Even packed tensors have to be prepared, and Transformers calls `_Pack` only in this case.
        # It then also reads one tensor at a time.
        self.pre_quantized = False
        self._checkpoint: Checkpoint | None = quantization_config.__dict__.pop("checkpoint", None)
        self._reads_files = False
        self._device_map: dict[str, Any] = {}
        self._failure: Error | None = None

    def validate_environment(self, *args: Any, device_map: Any = None, **kwargs: Any) -> None:
        self._device_map = device_map if isinstance(device_map, dict) else {}

    def _open(self, path: str) -> Checkpoint | None:
        """Our own view of the files that Transformers is about to read, if it needs one."""
        checkpoint = None
        with contextlib.suppress(Error):  # It may be a `.bin`, or a variant with its own index.
            checkpoint = open_checkpoint(path)
        if checkpoint is None or checkpoint.is_plain():
            return None
        if checkpoint.is_own:
            checkpoint.model.check()
            return checkpoint
        if checkpoint.has_packed_tensors() or checkpoint.settings.get("quant_method") != METHOD:
            raise Error(
                f"{path} is quantised in another library's way, or by subtile 0.1; "
                "open it with subtile.torch.from_pretrained"
            )
        return None

    def _process_model_before_weight_loading(
        self, model: Any, checkpoint_files: list[str] | None = None, **_: Any
    ) -> None:
        if checkpoint_files:
            self._checkpoint, self._reads_files = self._open(checkpoint_files[0]), True
        if self._checkpoint is not None:
            self._checkpoint.add_activation_scales(model)
            ignored = model._keys_to_ignore_on_load_unexpected or set()
            model._keys_to_ignore_on_load_unexpected = {*ignored, saving.ARRAYS, PART}
        config = self.quantization_config
        self._packer = Packer(
            model, self._format, config.skip, config.embeddings, config.activations
        )
        self._outlines = model.state_dict()

    def update_weight_conversions(self, conversions: list[Any], *_: Any) -> list[Any]:
        if self._checkpoint is None or not self._checkpoint.has_final_layouts:
            return conversions
        return [each for each in conversions if not isinstance(each, WeightConverter)]

    def _is_offloaded(self, name: str) -> bool:
        places = {str(each) for each in self._device_map.values()}
        if not places & {"cpu", "disk"}:
            return False
        place = str(get_device(self._device_map, name))
        return place == "disk" or (place == "cpu" and bool(places - {"cpu", "disk"}))

    def param_needs_quantization(self, model: Any, param_name: str, **_: Any) -> bool:
        packer = self._packer
        return param_name in (packer.chosen if self._checkpoint is None else packer.matrices)

    def param_element_size(self, model: Any, param_name: str, param: torch.Tensor) -> float:
        """For `device_map="auto"`."""
        stored = None if self._checkpoint is None else self._checkpoint.find(param_name)
        if stored is not None and stored.is_quantized:
            return stored.bytes / stored.size
        if param_name not in self._packer.chosen:
            return param.element_size()
        return subtile.empty(_SAMPLE_SHAPE, str(self._format)).bytes / math.prod(_SAMPLE_SHAPE)

    def get_quantize_ops(self) -> _Pack:
        return _Pack(self)

    def pack(self, name: str, stored_name: str, values: torch.Tensor) -> Any:
        try:
            return self._pack(name, stored_name, values)
        except Error as error:  # Transformers would only log it.
            self._failure = self._failure or Error(f"{name}: {error}")
            return (
                self._outlines[name]
                .new_zeros((), device=values.device)
                .expand(self._outlines[name].shape)
            )

    def _pack(self, name: str, stored_name: str, values: Any) -> Any:
        outline, device, checkpoint = self._outlines[name], values.device, self._checkpoint
        # `_keep_in_fp32_modules` shows in the values' type, and a model's choice in its outline.
        dtype = values.dtype if values.dtype == torch.float32 else outline.dtype
        matrix = self._packer.matrices.get(name)
        if checkpoint is not None:
            if (
                self._reads_files and values.dim() == 1
            ):  # It is only the first of a tensor's arrays.
                values = checkpoint.read(stored_name.replace("\\", ""))
            values = checkpoint.oriented(values, matrix, outline.shape)
        if values.shape != outline.shape:
            raise Error(f"it is {[*outline.shape]}, but {[*values.shape]} in the checkpoint")
        if matrix is not None and self._is_offloaded(name):
            if (
                self._reads_files
                and isinstance(values, StoredTensor)
                and "disk" in self._device_map.values()
            ):
                raise Error("a saved packed model cannot be offloaded to disk")
            self._packer.dense[matrix.label] = "`device_map` offloads them"
            return (values.dequantize() if isinstance(values, StoredTensor) else values).to(dtype)
        return self._packer.pack(name, values, dtype, device)

    def _process_model_after_weight_loading(self, model: Any, **_: Any) -> Any:
        if self._failure is not None:
            raise self._failure
        for name, tensor in model.state_dict(keep_vars=True).items():
            # Some releases of Transformers check no shape once there is a quantiser.
            if name in self._outlines and tensor.shape != self._outlines[name].shape:
                shapes = f"{[*self._outlines[name].shape]}, but {[*tensor.shape]}"
                raise Error(f"{name}: it is {shapes} in the checkpoint")
            if isinstance(tensor, StoredTensor):  # It is no matrix of a layer, such as a router's.
                values = tensor.dequantize()
                is_parameter = isinstance(tensor, torch.nn.Parameter)
                assign(model, name, torch.nn.Parameter(values) if is_parameter else values)
        self._packer.finish(model)
        experts.enable(model)
        self._checkpoint, self._outlines = None, {}
        # An adapter is loaded by the same steps, and must pass through unchanged.
        self._packer = Packer(torch.nn.Module(), None, None, False, "exact")
        return model

    def _dequantize(self, model: Any, dtype: torch.dtype) -> Any:
        unpack(model, dtype)
        return model

    def is_serializable(self, **_: Any) -> bool:
        return True

    def get_state_dict_and_metadata(self, model: Any) -> Any:
        model._weight_conversions = []  # Flat arrays cannot be split or transposed back.
        return saving.state_dict_and_metadata(model)


def attach(model: Any, config: SubtileConfig) -> None:
    """Lets a model that was packed in place save itself, as one that was packed on loading does."""
    if getattr(model, "hf_quantizer", None) is None:
        model.config.quantization_config = config
        model.hf_quantizer = SubtileQuantizer(config)
    experts.enable(model)
