"""Small random models of Transformers, and the dense twins that judge packed ones."""

import copy
import re

import torch
import transformers
from judging import assert_close, values_of
from torch.nn.modules.conv import _ConvNd

from subtile.torch._tensor import PackedTensor

TOKENS = torch.tensor([[5, 80, 3, 41, 17, 2, 64]])
HEADS, KEY_HEADS, BLOCKS = 4, 2, 2
SIZES = {
    "vocab_size": 96,
    "hidden_size": 64,
    "intermediate_size": 160,
    "head_dim": 16,
    "num_hidden_layers": BLOCKS,
    "num_attention_heads": HEADS,
    "num_key_value_heads": KEY_HEADS,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
QWEN_EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 96}

transformers.logging.disable_progress_bar()


def randomize(model):
    # Large enough for attention to be sharp, so that the order of q's and k's rows shows.
    for parameter in model.eval().requires_grad_(False).parameters():
        parameter.normal_(std=0.2 if parameter.dim() > 1 else 0.5)
    return model


def make_model(kind="llama", **settings):
    torch.manual_seed(0)
    sizes = SIZES | settings
    if kind == "falcon":
        del sizes["head_dim"]
    config = transformers.AutoConfig.for_model(kind, **sizes)
    return randomize(transformers.AutoModelForCausalLM.from_config(config))


def block_linears(model):
    modules = model.model.named_modules(prefix="model")
    return {name: module for name, module in modules if isinstance(module, torch.nn.Linear)}


def packed_of(model):
    parameters = model.named_parameters(remove_duplicate=False)
    return {name: each for name, each in parameters if isinstance(each, PackedTensor)}


def formats_of(model):
    packed = packed_of(model).items()
    return {name.removesuffix(".weight"): p.packed.real.weights.format for name, p in packed}


def dense_share(model):
    """Of the values of all matrices but embeddings, convolutions and the output layer."""
    layers = [m for m in model.modules() if isinstance(m, torch.nn.Embedding | _ConvNd)]
    outer = {id(parameter) for layer in layers for parameter in layer.parameters()}
    outer |= {id(p) for name, p in model.named_parameters() if re.search(r"pos(ition)?_emb", name)}
    outer.add(id(getattr(model.get_output_embeddings(), "weight", None)))
    matrices = [p for n, p in model.named_parameters() if p.dim() > 1 and not n.endswith("bias")]
    inner = [each for each in matrices if id(each) not in outer]
    dense = sum(each.numel() for each in inner if not isinstance(each, PackedTensor))
    return dense / sum(each.numel() for each in inner)


@torch.no_grad()
def rounded_like(dense, model):
    """A copy of the dense model, with the values that the reference decoder finds in the other."""
    twin = copy.deepcopy(dense)
    for name, packed in packed_of(model).items():
        values = values_of(packed.packed.real.source())
        own = twin.get_parameter(name)
        values = values.mT if packed.is_transposed else values
        assert (values - own).norm() <= 0.2 * own.norm(), f"{name} holds another tensor's values"
        own.copy_(values)
    return twin


@torch.no_grad()
def assert_same_logits(model, dense, **inputs):
    """For a prompt and for one token, which take different ways through a packed model."""
    for tokens in (TOKENS, TOKENS[:, :1]):
        assert_close(
            model(tokens.to(model.device), **inputs).logits, dense(tokens, **inputs).logits
        )
