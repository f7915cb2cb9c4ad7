"""Tiny models of Transformers' causal architectures are quantised on load, saved and loaded again.

A few run by default, and all of them with `SUBTILE_TEST_ALL=1`.
"""

import os

import pytest
import torch
import transformers
from judging import error_of
from tiny_models import TOKENS, dense_share, rounded_like
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from subtile.torch import SubtileConfig

# Each multiplies by its weights, or names them in a file, in a way of its own.
FEW = ["falcon", "gpt2", "gpt_neox", "gpt_oss", "jetmoe", "llama4_text", "mamba", "mixtral"]
KINDS = sorted(MODEL_FOR_CAUSAL_LM_MAPPING_NAMES) if os.environ.get("SUBTILE_TEST_ALL") else FEW
# DBRX keeps all experts' rows in plain matrices, and XLNet's attention is `einsum` over parameters.
# A tiny GOT-OCR2 is largely its table of positions.
PARTLY_DENSE = ("dbrx", "got_ocr2", "xlnet")
MOST_VALUES = 20_000_000
SIZES = {
    2: "num_hidden_layers n_layer n_layers num_layers decoder_layers encoder_layers depth "
    "num_experts_per_tok moe_topk moe_k top_k_experts",
    1: "n_group topk_group first_k_dense_replace n_groups mamba_n_groups num_dense_layers",
    4: "num_attention_heads n_head n_heads num_heads num_key_value_heads decoder_attention_heads "
    "encoder_attention_heads num_experts num_local_experts n_routed_experts moe_num_experts "
    "zero_expert_num linear_num_key_heads linear_num_value_heads mamba_n_heads mamba_num_heads",
    16: "head_dim v_head_dim rotary_dim kv_channels linear_key_head_dim linear_value_head_dim "
    "attention_head_dim state_size ssm_state_size mamba_d_state chunk_size mamba_chunk_size",
    8: "qk_rope_head_dim qk_nope_head_dim",
    32: "kv_lora_rank q_lora_rank mamba_d_head mamba_head_dim",
    64: "hidden_size n_embd d_model emb_dim embedding_size embed_dim word_embed_proj_dim lru_width "
    "attention_hidden_size moe_intermediate_size shared_expert_intermediate_size "
    "expert_ffn_hidden_size shared_intermediate_size",
    128: "intermediate_size ffn_dim d_ff dff d_inner ffn_hidden_size decoder_ffn_dim mamba_d_ssm "
    "encoder_ffn_dim intermediate_size_mlp vocab_size vocab_size_per_layer_input "
    "unpadded_vocab_size",
}


def shrunk(config):
    """The changes that make a default configuration small."""
    changes = {}
    for size, names in SIZES.items():
        changes |= {name: size for name in names.split() if type(vars(config).get(name)) is int}
    for name, size in {"head_dim": 16, "num_key_value_heads": 4, "num_experts_per_tok": 2}.items():
        if vars(config).get(name, 0) is None:
            changes[name] = size
    if "qk_rope_head_dim" in changes:
        changes.pop("head_dim", None)
    for name, value in vars(config).items():
        if isinstance(value, transformers.PreTrainedConfig):
            changes[name] = type(value)(**shrunk(value))
        elif name in ("pad_token_id", "bos_token_id", "eos_token_id") and value is not None:
            changes[name] = 0
        elif name == "initializer_range" and value is not None and value < 1e-6:
            changes[name] = 0.02  # Scales in f16 would round such weights to zero.
        elif name.endswith("layer_types") and isinstance(value, list):
            changes[name] = [value[0], next((v for v in value if v != value[0]), value[0])]
    return changes


def make_dense(kind):
    torch.manual_seed(0)
    try:
        config = transformers.AutoConfig.for_model(kind)
        config = type(config)(**shrunk(config))
        with torch.device("meta"):
            values = transformers.AutoModelForCausalLM.from_config(config).num_parameters()
        if values > MOST_VALUES:
            raise ValueError(f"it still has {values} values")
        dense = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32).eval()
        logits(dense)
    except Exception as error:
        if kind in FEW:
            raise
        pytest.skip(f"no small dense {kind} could be made: {str(error)[:60]!r}")
    return dense


@torch.no_grad()
def logits(model):
    """Of a prompt and of one token."""
    torch.manual_seed(0)
    results = [model(each, use_cache=False).logits for each in (TOKENS, TOKENS[:, :1])]
    return torch.cat([each.flatten() for each in results])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.filterwarnings("ignore:.*stay dense")
def test_quantise_save_and_load(tmp_path, kind):
    dense = make_dense(kind)
    dense.save_pretrained(tmp_path / "dense")
    dense = type(dense).from_pretrained(tmp_path / "dense")
    config = SubtileConfig("int4g32", skip=(), embeddings=True)
    model = type(dense).from_pretrained(tmp_path / "dense", quantization_config=config)
    assert dense_share(model) < 0.2 or kind in PARTLY_DENSE
    result = logits(model)
    assert error_of(result, logits(rounded_like(dense, model))) < 2e-5
    model.save_pretrained(tmp_path / "packed")
    assert torch.equal(logits(type(dense).from_pretrained(tmp_path / "packed")), result)
