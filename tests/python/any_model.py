"""A model of two small blocks for any architecture, made from its default configuration."""

import inspect

import torch
import transformers
from tiny_models import TOKENS

MOST_VALUES = 30_000_000
SIZES = {
    2: "num_hidden_layers n_layer n_layers num_layers decoder_layers encoder_layers depth "
    "num_decoder_layers num_encoder_layers num_experts_per_tok num_experts_per_token moe_topk "
    "moe_k top_k_experts index_n_heads index_num_heads",
    1: "n_group topk_group first_k_dense_replace n_groups mamba_n_groups num_dense_layers "
    "num_expert_group",
    4: "num_attention_heads n_head n_heads num_heads num_key_value_heads decoder_attention_heads "
    "encoder_attention_heads num_experts num_local_experts n_routed_experts moe_num_experts "
    "zero_expert_num linear_num_key_heads linear_num_value_heads mamba_n_heads mamba_num_heads",
    16: "head_dim v_head_dim rotary_dim kv_channels linear_key_head_dim linear_value_head_dim d_kv "
    "attention_head_dim state_size ssm_state_size mamba_d_state chunk_size mamba_chunk_size",
    8: "qk_rope_head_dim qk_nope_head_dim",
    32: "kv_lora_rank q_lora_rank mamba_d_head mamba_head_dim",
    64: "hidden_size n_embd d_model emb_dim embedding_size embed_dim word_embed_proj_dim lru_width "
    "attention_hidden_size moe_intermediate_size shared_expert_intermediate_size "
    "expert_ffn_hidden_size shared_intermediate_size hidden_size_global adapter_in_dim "
    "adapter_input_size adapter_out_dim",
    128: "intermediate_size ffn_dim d_ff dff d_inner ffn_hidden_size decoder_ffn_dim mamba_d_ssm "
    "encoder_ffn_dim intermediate_size_mlp vocab_size vocab_size_per_layer_input "
    "unpadded_vocab_size encoder_hash_byte_group_vocab",
}
UNSET_SIZES = {"head_dim": 16, "num_key_value_heads": 4, "num_experts_per_tok": 2}
SPECIAL_TOKENS = ("pad_token_id", "bos_token_id", "eos_token_id")
HYBRID_BLOCKS = {"num_hidden_layers": 3, "layers_block_type": ["linear_attention", *["hybrid"] * 2]}
MROPE = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [4, 2, 2]}
MROPE_TYPES = ("glm4v_text", "glm_ocr_text", "paddleocr_vl_text", "qwen2_5_omni_text")
MROPE_TYPES += ("qwen2_5_vl_text", "qwen2_vl_text")
SWIN = {"embed_dim": 32, "depths": [2, 2], "num_heads": [2, 4]}
# By model type, the settings that have no usable default or that depend on a size above.
SETTINGS = {
    "cohere_compass_text": {"rope_parameters": {"full_attention": MROPE}},
    "dbrx": {
        "attn_config": {"rope_theta": 1e4, "clip_qkv": 8.0},
        "ffn_config": {"hidden_size": 64, "ffn_hidden_size": 64},
    },
    "donut-swin": SWIN,
    "dots1": {"n_routed_experts": 4, "n_shared_experts": 1},
    "dots3_note_text": {"per_layer_config": {}, "head_dim": 16},
    "esm": {"vocab_size": 128, "pad_token_id": 0},
    "gemma3n_text": {"num_kv_shared_layers": 0, "intermediate_size": 128},
    "gpt_neo": {"attention_types": [[["global", "local"], 1]]},
    "kolibri1_1": {"num_key_value_heads": 2, "index_layers": [1]},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"]},
    "longcat_flash": {"head_dim": 8, "qk_head_dim": 16},
    "luke": {"entity_vocab_size": 64},
    "mamba2": {"num_heads": 8},
    "mimo_v2_flash": {"num_key_value_heads": 2, "head_dim": 24},
    "qwen4_exp_text": {
        "indexer_n_heads": 2,
        "indexer_kv_heads": 1,
        "indexer_head_dim": 16,
        "indexer_budget": 4,
        "indexer_compress_ratio": 2,
    },
    "reformer": {"is_decoder": True, "axial_pos_embds_dim": [16, 48], "hash_seed": 0},
    "swin": SWIN,
    "swinv2": SWIN,
    "xmod": {"default_language": "en_XX"},
    "zamba": HYBRID_BLOCKS | {"attention_hidden_size": 128, "attention_head_dim": 32},
    "zamba2": HYBRID_BLOCKS | {"attention_hidden_size": 128, "attention_head_dim": 32},
    "zaya": {"num_experts_per_tok": 1},
} | {kind: {"rope_parameters": MROPE} for kind in MROPE_TYPES}


def small_config(config):
    own, changes = vars(config), {}
    for size, names in SIZES.items():
        changes |= {name: size for name in names.split() if type(own.get(name)) is int}
    changes |= {name: size for name, size in UNSET_SIZES.items() if own.get(name, 0) is None}
    if "qk_rope_head_dim" in changes:
        changes.pop("head_dim", None)
    for name, value in own.items():
        if isinstance(value, transformers.PreTrainedConfig):
            changes[name] = small_config(value)
        elif name in SPECIAL_TOKENS and value is not None:
            changes[name] = 0
        elif name == "initializer_range" and value is not None and value < 1e-6:
            changes[name] = 0.02  # Scales in f16 would round such weights to zero.
        elif name.endswith("layer_types") and isinstance(value, list):
            changes[name] = [value[0], next((v for v in value if v != value[0]), value[0])]
    return type(config)(**changes | SETTINGS.get(config.model_type, {}))


def make_small(kind, auto_class=transformers.AutoModelForCausalLM):
    torch.manual_seed(0)
    config = small_config(transformers.AutoConfig.for_model(kind))
    with torch.device("meta"):
        values = auto_class.from_config(config).num_parameters()
    if values > MOST_VALUES:
        raise ValueError(f"it still has {values} values")
    return auto_class.from_config(config, dtype=torch.float32).eval()


def inputs_of(model):
    """A prompt and one token, an image, or sound."""
    config, name = model.config, model.main_input_name
    if name == "pixel_values":
        size = getattr(getattr(config, "vision_config", config), "image_size", 64)
        calls = [{name: torch.randn(1, 3, *([size] * 2 if isinstance(size, int) else size))}]
    elif name == "input_values":
        calls = [{name: torch.randn(1, 4000)}]
    elif name == "input_features":
        frames = 2 * getattr(config, "max_source_positions", 32)
        calls = [{name: torch.randn(1, getattr(config, "num_mel_bins", 80), frames)}]
    else:
        calls = [{"input_ids": TOKENS}, {"input_ids": TOKENS[:, :1]}]
    rest = {"use_cache": False} if name == "input_ids" else {}
    if "decoder_input_ids" in inspect.signature(model.forward).parameters:
        rest["decoder_input_ids"] = TOKENS
    return [call | rest for call in calls]


@torch.no_grad()
def logits(model):
    torch.manual_seed(0)
    return torch.cat([model(**inputs).logits.flatten() for inputs in inputs_of(model)])
