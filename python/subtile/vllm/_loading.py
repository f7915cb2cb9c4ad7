"""From vLLM's arguments to a model whose weights are packed."""

import hashlib
import warnings
from collections import defaultdict
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from vllm import envs
from vllm.config import get_current_vllm_config, replace
from vllm.model_executor.layers.vocab_parallel_embedding import (
    ParallelLMHead,
    VocabParallelEmbedding,
)
from vllm.model_executor.model_loader import (
    BaseModelLoader,
    DefaultModelLoader,
    register_model_loader,
)
from vllm.model_executor.model_loader.weight_utils import download_weights_from_hf

from subtile import Error
from subtile.torch._gguf import GgufCheckpoint, open_checkpoint
from subtile.torch._hollow import HollowTensor, Parts
from subtile.torch._operand import Settings
from subtile.torch._stream import Stream
from subtile.torch._transformers import SubtileConfig
from subtile.torch._transformers.gguf import write_folder
from subtile.vllm import NAME

_DEFAULT_FORMAT = "int8g128"  # Fewer bits cost accuracy, so the user must ask for them.
_OPTIONS = ("format", "skip", "embeddings", "activations")


def point_at_gguf(arguments: Any) -> None:
    """vLLM reads a configuration and a tokenizer only from a folder, so the file's go into one."""
    path = Path(arguments.model).resolve()
    file = open_checkpoint(path)
    if not isinstance(file, GgufCheckpoint):
        raise Error(f"{arguments.model} is not a GGUF file")
    arguments.served_model_name = arguments.served_model_name or arguments.model
    arguments.model_weights = str(path)
    key = hashlib.sha256(f"{path} {path.stat().st_mtime_ns}".encode()).hexdigest()[:16]
    folder = Path(envs.VLLM_CACHE_ROOT, NAME, f"{path.stem}-{key}")
    write_folder(file, folder, not (arguments.tokenizer or arguments.skip_tokenizer_init))
    arguments.model = str(folder)


def _options(config: Any) -> SubtileConfig:
    given = config.additional_config.get(NAME, {})
    for key in sorted(given.keys() - _OPTIONS):
        raise Error(f"subtile has no option {key!r}; it has {', '.join(_OPTIONS)}")
    return SubtileConfig(**given)


def choose_loader(config: Any) -> None:
    _options(config)
    if (chosen := config.load_config.load_format) not in ("auto", "hf", "safetensors", NAME):
        raise Error(f"subtile reads the checkpoint itself, and cannot use --load-format {chosen}")
    config.load_config.load_format = NAME


def _open(default: Any, model_config: Any) -> Stream | None:
    """None for a model in PyTorch's pickles, which only vLLM reads."""
    path = Path(model_config.model_weights or model_config.model)
    if not path.exists():
        where = default.load_config.download_dir
        for each in ["*.safetensors"], ["*.json"]:  # A call takes only its first match.
            path = Path(
                download_weights_from_hf(model_config.model, where, each, model_config.revision)
            )
    if path.is_dir() and not any(path.glob("*.safetensors")):
        if getattr(model_config.hf_config, "quantization_config", None):
            raise Error(f"{path} is quantised, and subtile reads such models only from safetensors")
        return None
    return Stream(open_checkpoint(path), model_config.hf_config)


def _format_for(layers: dict[str, Any], options: SubtileConfig, unmatched: set[str]) -> str | None:
    """`layers` share one weight, as a tied embedding and head do. The rules are `swap`'s."""
    merged = get_current_vllm_config().quant_config.packed_modules_mapping
    names = [*layers]
    for name in layers:
        parent, _, child = name.rpartition(".")
        names += [f"{parent}.{part}" for part in merged.get(child, ())]
    patterns = options.skip or ()
    skipped = {p for p in patterns for name in names if fnmatchcase(f".{name}", f"*.{p}")}
    unmatched -= skipped

    def is_wanted(layer: Any) -> bool:
        if isinstance(layer, ParallelLMHead):
            return options.skip is not None
        return options.embeddings or not isinstance(layer, VocabParallelEmbedding)

    return options.format if any(map(is_wanted, layers.values())) and not skipped else None


def _load_weights(default: Any, model: Any, model_config: Any) -> None:
    """`default` is vLLM's own loader."""
    options, stream = _options(get_current_vllm_config()), _open(default, model_config)
    if stream is None or not stream.checkpoint.has_packed_tensors():
        options.format = options.format or _DEFAULT_FORMAT
    saved = {} if stream is None or not stream.checkpoint.is_own else stream.checkpoint.settings
    given = get_current_vllm_config().additional_config.get(NAME, {})
    activations = (saved | given).get("activations", "exact")
    settings = Settings(activations, batch_invariant=bool(envs.VLLM_BATCH_INVARIANT))
    if getattr(model, "secondary_weights", None):
        raise Error(f"{type(model).__name__} reads a second checkpoint, which subtile does not")

    tensors = default.get_all_weights(model_config, model) if stream is None else iter(stream)
    if (loaded := model.load_weights(tensors)) is not None:
        default.track_weights_loading(model, loaded)

    owners: dict[tuple[Parts, str], dict[str, Any]] = defaultdict(dict)
    for name, layer in model.named_modules():
        for attribute, parameter in layer.named_parameters(recurse=False):
            if isinstance(parameter, HollowTensor):
                owners[parameter.parts, attribute][name] = layer
    unmatched = {*(options.skip or ())}
    for (parts, attribute), layers in owners.items():
        try:
            parameter = parts.finish(_format_for(layers, options, unmatched), settings)
        except Error as error:
            raise Error(f"{next(iter(layers))}.{attribute}: {error}") from None
        for layer in layers.values():
            layer.register_parameter(attribute, parameter)
    for pattern in sorted(unmatched):
        warnings.warn(f"the `skip` pattern {pattern!r} matches no layer of this rank", stacklevel=1)
    if stream is not None:
        stream.check()


@register_model_loader(NAME)
class SubtileLoader(BaseModelLoader):  # type: ignore[misc]
    """Feeds a model's own `load_weights` from subtile's checkpoint reader."""

    def _default(self) -> Any:
        return DefaultModelLoader(replace(self.load_config, load_format="hf"))

    def download_model(self, model_config: Any) -> None:
        if not model_config.model_weights:
            self._default().download_model(model_config)

    def load_weights(self, model: Any, model_config: Any) -> None:
        _load_weights(self._default(), model, model_config)
