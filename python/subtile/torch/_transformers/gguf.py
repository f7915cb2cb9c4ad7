"""The configuration of a GGUF file that is opened alone, and Transformers' own maps of tensors."""

import math
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.core_model_loading import WeightConverter, WeightRenaming, rename_source_key
from transformers.integrations import GGUF_CONFIG_MAPPING
from transformers.integrations.gguf.utils import get_gguf_conversion_mapping

from subtile import Error
from subtile.torch._checkpoint import Lazy
from subtile.torch._gguf import GgufCheckpoint
from subtile.torch._operand import to_torch

# What Transformers' reader leaves at the defaults of some configurations.
_SIZES = {
    "moe_intermediate_size": "expert_feed_forward_length",
    "shared_expert_intermediate_size": "expert_shared_feed_forward_length",
    "n_positions": "context_length",
    "n_inner": "feed_forward_length",
    "ffn_hidden_size": "feed_forward_length",
    "num_kv_heads": "attention.head_count_kv",
    "attn_logit_softcapping": "attn_logit_softcapping",
    "final_logit_softcapping": "final_logit_softcapping",
    "sliding_window": "attention.sliding_window",
}
# Transformers has no reader for these models' keys.
_GRANITE = {
    "num_hidden_layers": "block_count",
    "max_position_embeddings": "context_length",
    "hidden_size": "embedding_length",
    "intermediate_size": "feed_forward_length",
    "num_attention_heads": "attention.head_count",
    "num_key_value_heads": "attention.head_count_kv",
    "rms_norm_eps": "attention.layer_norm_rms_epsilon",
    "rope_theta": "rope.freq_base",
    "num_local_experts": "expert_count",
    "num_experts_per_tok": "expert_used_count",
    "attention_multiplier": "attention.scale",
    "embedding_multiplier": "embedding_scale",
    "residual_multiplier": "residual_scale",
    "logits_scaling": "logit_scale",
}
_BIASES = {"attention_bias": "blk.0.attn_q.bias", "mlp_bias": "blk.0.ffn_up.bias"}
# Llama 3 slows the rotations whose wavelength is above these shares of its first context.
_LLAMA3_ROPE = {
    "rope_type": "llama3",
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 8192,
}


def _rope_scaling(file: GgufCheckpoint, base: float) -> dict[str, Any]:
    original = file.setting("rope.scaling.original_context_length")
    if "rope_factors_long.weight" in file.model:
        kinds = ("long", "short")
        factors = {f"{k}_factor": to_torch(file.model[f"rope_factors_{k}.weight"]) for k in kinds}
        return {name: each.tolist() for name, each in factors.items()} | {
            "rope_type": "longrope",
            "original_max_position_embeddings": original,
        }
    if "rope_freqs.weight" in file.model and file.architecture == "llama":
        divisors = to_torch(file.model["rope_freqs.weight"]).double()
        factor = float(divisors.max())
        turns = 8192 * base ** -(torch.arange(len(divisors)) / len(divisors)) / (2 * math.pi)
        smooth = ((turns - 1) / 3).clamp(0, 1).double()
        if not torch.allclose(divisors, 1 / ((1 - smooth) / factor + smooth), rtol=1e-4):
            raise Error(f"{file.path} scales RoPE in an unknown way; give it with its config.json")
        return _LLAMA3_ROPE | {"factor": factor}
    kind, factor = file.setting("rope.scaling.type", "none"), file.setting("rope.scaling.factor", 1)
    if kind == "yarn":
        return {"rope_type": kind, "factor": factor, "original_max_position_embeddings": original}
    return {"rope_type": kind, "factor": factor} if kind == "linear" else {}


def _read_keys(file: GgufCheckpoint) -> dict[str, Any]:
    if file.architecture == "gpt-oss":  # Transformers' reader fails on its YaRN keys.
        values = {name: file.setting(key) for key, name in GGUF_CONFIG_MAPPING["gpt_oss"].items()}
        for token in ("bos", "eos"):
            values[f"{token}_token_id"] = file.model.metadata.get(
                f"tokenizer.ggml.{token}_token_id"
            )
        return {n: v for n, v in values.items() if n and v is not None} | {"model_type": "gpt_oss"}
    if file.architecture in ("granite", "granitemoe"):
        values = {name: file.setting(key) for name, key in _GRANITE.items() if file.setting(key)}
        return values | {"model_type": file.architecture}
    path = Path(file.model.files[0])
    keys, _ = transformers.PreTrainedConfig.get_config_dict(path.parent, gguf_file=path.name)
    return dict(keys)


def read_config(file: GgufCheckpoint, **changes: Any) -> Any:
    """Transformers' reading of the file's keys, with those that it passes over."""
    values, model = _read_keys(file), file.model
    kind = values.pop("model_type")
    if file.architecture == "llama" and file.setting("expert_count"):
        kind = "mixtral"
        values["num_local_experts"] = file.setting("expert_count")
        values["num_experts_per_tok"] = file.setting("expert_used_count")
    defaults = transformers.AutoConfig.for_model(kind)
    for name, key in _SIZES.items():
        if hasattr(defaults, name) and isinstance(file.setting(key), int | float):
            values[name] = file.setting(key) or None
    for name, tensor in _BIASES.items():
        if hasattr(defaults, name) and not file.architecture.startswith("qwen35"):
            values[name] = tensor in model
    values["vocab_size"] = model["token_embd.weight"].shape[0]
    values["tie_word_embeddings"] = "output.weight" not in model

    heads, width = file.setting("attention.head_count"), file.setting("embedding_length")
    head_size = file.setting("attention.key_length") or (width // heads if heads else None)
    if file.setting("attention.key_length") and file.architecture not in ("gemma4", "falcon"):
        values["head_dim"] = head_size
    if file.architecture in ("gemma2", "gemma3"):  # Only the 27B models differ, as in llama.cpp.
        is_largest = file.setting("block_count") == {"gemma2": 46, "gemma3": 62}[file.architecture]
        values["query_pre_attn_scalar"] = width // heads if is_largest else head_size
    if file.architecture == "falcon":
        values["new_decoder_architecture"] = "blk.0.attn_norm_2.weight" in model
        values["layer_norm_epsilon"] = file.setting("attention.layer_norm_epsilon")
    if file.architecture == "mamba":
        values["expand"] = file.setting("ssm.inner_size") // width
    if file.architecture.startswith("t5"):
        is_gated = "enc.blk.0.ffn_gate.weight" in model
        values.pop("is_gated_act")
        values["feed_forward_proj"] = "gated-gelu" if is_gated else "relu"
        values["num_decoder_layers"] = file.setting("decoder_block_count")
    if file.architecture in ("phi3", "stablelm", "nemotron"):
        values["partial_rotary_factor"] = file.setting("rope.dimension_count") / head_size

    values.pop("rope_scaling", None)
    base = file.setting("rope.freq_base", 10000.0)
    if scaling := _rope_scaling(file, base):
        if file.architecture == "gpt-oss":
            scaling = defaults.rope_parameters | scaling
        if scaling["rope_type"] == "longrope":
            values["original_max_position_embeddings"] = scaling["original_max_position_embeddings"]
        values["rope_scaling"] = scaling
    return transformers.AutoConfig.for_model(kind, **values | changes)


def write_folder(file: GgufCheckpoint, folder: Path, has_tokenizer: bool) -> None:
    """What a model's folder holds besides its weights, for a program that cannot read GGUF."""
    path, config = Path(file.model.files[0]), read_config(file)
    config.architectures = [transformers.MODEL_FOR_CAUSAL_LM_MAPPING[type(config)].__name__]
    config.save_pretrained(folder)
    if has_tokenizer:
        tokenizer = transformers.AutoTokenizer.from_pretrained(path.parent, gguf_file=path.name)
        tokenizer.save_pretrained(folder)


def convert(file: GgufCheckpoint, model: Any) -> dict[str, Lazy]:
    """The state dict of an architecture for which Transformers lists the converter's changes."""
    mapping = get_gguf_conversion_mapping(file.architecture, model.config)
    renamings = [each for each in mapping if isinstance(each, WeightRenaming)]
    converters = [each for each in mapping if isinstance(each, WeightConverter)]
    by_pattern = {pattern: each for each in converters for pattern in each.source_patterns}
    sources: dict[str, dict[Any, str]] = defaultdict(dict)
    for stored in file.model:
        name, pattern = rename_source_key(stored, renamings, converters)
        sources[name][pattern] = file.stored_names[name] = stored

    def assemble(parts: dict[Any, str]) -> Any:
        tensors = {pattern: file.read(stored) for pattern, stored in parts.items()}
        if converter := by_pattern.get(next(iter(parts))):
            for step in converter.operations:
                tensors = step.convert(
                    tensors,
                    source_patterns=converter.source_patterns,
                    target_patterns=converter.target_patterns,
                )
        (tensor,) = tensors.values()
        return tensor

    return {name: Lazy(partial(assemble, parts)) for name, parts in sources.items()}
