"""Calls Transformers' own loader, with our reader in front of it for packed checkpoints."""

import contextlib
import copy
import os
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

import huggingface_hub
import torch
import transformers
from transformers.core_model_loading import WeightRenaming, revert_weight_conversion
from transformers.utils import cached_file

from subtile import Error
from subtile._files import PathLike
from subtile._products import Activations
from subtile.torch._checkpoint import METHOD, Checkpoint, with_any_prefix
from subtile.torch._gguf import GgufCheckpoint, open_checkpoint
from subtile.torch._selection import find_matrices
from subtile.torch._transformers.quantizer import SubtileConfig

_HUB_ARGUMENTS = ("cache_dir", "force_download", "local_files_only", "revision", "token")
# Where GPTQ, AWQ and the rest, and where MLX, describe a quantised model.
_QUANTIZATION_KEYS = ("quantization_config", "quantization")


def without_quantization(config: Any) -> Any:
    """Transformers would otherwise call one of its own quantisers, and need that one's package."""
    config = copy.deepcopy(config)
    for each in (config, config.get_text_config(decoder=True)):
        for key in _QUANTIZATION_KEYS:
            vars(each).pop(key, None)
    return config


def class_of(config: Any) -> Any:
    if not getattr(config, "auto_map", None):
        for name in config.architectures or ():
            named = getattr(transformers, name, None)
            if named is not None and isinstance(config, named.config_class):
                return named
    if config.is_encoder_decoder:
        return transformers.AutoModelForSeq2SeqLM
    return transformers.AutoModelForCausalLM


def _belongs_to(model: Any, name: str) -> bool:
    """Whether a tensor is of one of the model's layers or lists of blocks, and not of a head."""
    modules = dict(model.named_modules()).keys() - {"", model.base_model_prefix}
    owner = (
        re.sub(r"\.\d+\..*", "", name) if re.search(r"\.\d+\.", name) else name.rpartition(".")[0]
    )
    return not modules.isdisjoint(with_any_prefix(model, owner))


def _account(
    model: Any, report: dict[str, Any], source: Any, checkpoint: Checkpoint | None
) -> None:
    """Refuses a model that Transformers has left partly random, or that ignores some weights."""
    for name, stored, own in sorted(report["mismatched_keys"]):
        raise Error(f"{name} is {[*stored]} in {source}, but the model's is {[*own]}")
    for name in sorted(report["missing_keys"], key=[*model.state_dict(keep_vars=True)].index):
        raise Error(f"{source} has no tensor for the model's {name}")
    if checkpoint is None:
        return
    unexpected = {name for name in report["unexpected_keys"] if _belongs_to(model, name)}
    unused = [*checkpoint.unused]
    renamings = [each for each in model._weight_conversions if isinstance(each, WeightRenaming)]
    for name, stored in checkpoint.stored_names.items() if unexpected else ():
        for renaming in renamings:
            name, _ = renaming.rename_source_key(name)
        if name in unexpected:
            unexpected.remove(name)
            unused.append(stored)
    if not hasattr(model, "lm_head"):
        unused = [name for name in unused if name != "output.weight"]
    checkpoint.model.check(unused=[*unused, *unexpected], config=model.config.to_dict())


def _outline(model_class: Any, config: Any, **options: Any) -> Any:
    """A model without weights."""
    trust = {key: options[key] for key in ["trust_remote_code"] if key in options}
    with torch.device("meta"):
        if hasattr(model_class, "from_config"):
            return model_class.from_config(copy.deepcopy(config), **trust)
        return model_class(copy.deepcopy(config))


def published_state_dict(checkpoint: Checkpoint, config: Any) -> dict[str, torch.Tensor]:
    """A GGUF's or a saved packed model's tensors, as `save_pretrained` lays out a dense model."""
    config = without_quantization(config)
    outline = _outline(class_of(config), config)
    matrices, own = find_matrices(outline), outline.state_dict()
    state = {name: each.read() for name, each in checkpoint.state_dict(outline).items()}
    for name in state.keys() & own.keys():
        state[name] = checkpoint.oriented(state[name], matrices.get(name), own[name].shape)
    published: dict[str, torch.Tensor] = revert_weight_conversion(outline, state)
    return published


def _load(
    model_class: Any,
    name: str | None,
    config: Any,
    checkpoint: Checkpoint | None,
    settings: SubtileConfig,
    **options: Any,
) -> Any:
    """The weights are those of `name`, or without one those of `checkpoint`."""
    config, settings = without_quantization(config), copy.copy(settings)
    if name is None and checkpoint is not None:
        outline = _outline(model_class, config, **options)
        model_class, settings.checkpoint = type(outline), checkpoint
        options["state_dict"] = checkpoint.state_dict(outline)
    elif checkpoint is not None:
        checkpoint.stored_names = {each: each for each in checkpoint.model}
    wants_report = options.pop("output_loading_info", False)
    is_lenient = options.pop("ignore_mismatched_sizes", False)
    model, report = model_class.from_pretrained(
        name,
        config=config,
        quantization_config=settings,
        output_loading_info=True,
        ignore_mismatched_sizes=True,
        **options,
    )
    if not is_lenient:
        _account(model, report, name if checkpoint is None else checkpoint.path, checkpoint)
    model.is_quantized = False  # Transformers would refuse `.float()` and `.half()`, which work.
    return (model, report) if wants_report else model


def _device_map(device: torch.device | str) -> Any:
    place = torch.empty(0, device=device).device
    return None if place.type == "cpu" else {"": place}


def load_twin(
    model: Any, checkpoint: Checkpoint, settings: SubtileConfig, device: torch.device | str
) -> Any:
    """Another model of that class and configuration, with the checkpoint's weights."""
    options = {"dtype": model.dtype, "device_map": _device_map(device)}
    return _load(type(model), None, model.config, checkpoint, settings, **options)


def _open_folder(name: str, config: Any, hub: dict[str, Any], subfolder: str) -> Checkpoint | None:
    """None for a dense model that only Transformers can read, or that it has yet to download."""
    configs = (config, config.get_text_config(decoder=True))
    is_quantized = any(getattr(each, key, None) for each in configs for key in _QUANTIZATION_KEYS)
    if is_quantized and not Path(name).is_dir():
        patterns = [str(Path(subfolder, each)) for each in ("*.json", "*.safetensors")]
        deeper = str(Path(subfolder, "*/*"))
        name = huggingface_hub.snapshot_download(
            name, allow_patterns=patterns, ignore_patterns=deeper, **hub
        )
    folder = Path(name, subfolder)
    return open_checkpoint(folder) if is_quantized or any(folder.glob("*.safetensors")) else None


def from_pretrained(
    name: PathLike,
    format: str | None = None,
    *,
    checkpoint: PathLike | None = None,
    skip: Collection[str] | None = None,
    embeddings: bool = False,
    device: torch.device | str = "cpu",
    dtype: torch.dtype | str | None = None,
    activations: Activations | None = None,
    model_class: Any = None,
    **options: Any,
) -> Any:
    """A model of Transformers from any checkpoint that `subtile.load` reads, kept packed.

    `name` is a folder, a repository on the Hugging Face Hub or a GGUF file. It gives the
    configuration, and the weights too unless `checkpoint` names others. `dtype` is that of the
    activations and of all that stays dense: by default float32 on the CPU and bfloat16 elsewhere.
    `model_class` is by default the one that the configuration names. `options` go to Transformers'
    `from_pretrained`, and the other arguments are those of `swap`.
    """
    name, subfolder = os.fspath(name), options.pop("subfolder", "")
    hub = {key: options.pop(key) for key in _HUB_ARGUMENTS if key in options}
    where = hub | {"subfolder": subfolder}
    if "gguf_file" in options:
        name = str(cached_file(name, options.pop("gguf_file"), **where))
    opened = None if checkpoint is None else open_checkpoint(checkpoint)
    config = options.pop("config", None)
    if is_file := Path(name).is_file():
        opened = open_checkpoint(name)
        if not isinstance(opened, GgufCheckpoint) or checkpoint is not None:
            raise Error(
                f"{name} is a file; pass it as `checkpoint`, and as `name` the folder or "
                "repository that has the model's config.json"
            )
        from subtile.torch._transformers.gguf import read_config

        config = config or read_config(opened)
    elif config is None:
        trust = options.get("trust_remote_code")
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=trust, **where)
    config = copy.deepcopy(config)
    dtype = dtype or options.pop("torch_dtype", None)
    config.update({key: options.pop(key) for key in [*options] if hasattr(config, key)})

    source = None
    if opened is None:
        opened = None if "variant" in options else _open_folder(name, config, hub, subfolder)
        if opened is None or opened.is_plain():
            source, options = name, options | where
    if source is None and not is_file and "generation_config" not in options:
        with contextlib.suppress(OSError):  # Many models have none.
            options["generation_config"] = transformers.GenerationConfig.from_pretrained(
                name, **where
            )

    device_map = options.setdefault("device_map", _device_map(device))
    is_on_cpu = device_map in (None, "cpu") or not torch.cuda.is_available()
    if dtype == "auto" and source is None:
        dtype = config.dtype
    options["dtype"] = dtype or (torch.float32 if is_on_cpu else torch.bfloat16)
    saved = opened.settings if opened and opened.settings.get("quant_method") == METHOD else {}
    activations = activations or saved.get("activations", "exact")
    settings = SubtileConfig(format, skip, activations, embeddings)
    result = _load(model_class or class_of(config), source, config, opened, settings, **options)
    model = result[0] if isinstance(result, tuple) else result
    model.name_or_path = model.config.name_or_path = name
    return result
