"""q, k and v take one launch, and gate and up another, for as long as that changes no result."""

import copy
import inspect
import pickle

import pytest
import torch
from judging import assert_close
from tiny_models import BLOCKS, EXPERTS, TOKENS, assert_same_logits, make_model, rounded_like

from subtile import _core
from subtile.torch import swap
from subtile.torch._tensor import PackedTensor


@pytest.fixture
def count_launches(monkeypatch):
    calls, multiply, moe = [], _core.multiply, _core.moe
    monkeypatch.setattr(_core, "moe", lambda *each: calls.extend(["gate_up", moe(*each)]))
    monkeypatch.setattr(_core, "multiply", lambda *each: calls.append(multiply(*each)))

    def count(model, tokens=TOKENS[:, :1], mode=torch.no_grad):
        calls.clear()
        with mode():
            model(tokens.to(model.device))
        return len(calls) / BLOCKS

    return count


def pair(kind="llama", **settings):
    dense = make_model(kind, **settings)
    model = copy.deepcopy(dense)
    swap(model, "int4g32")
    return model, rounded_like(dense, model)


@pytest.mark.parametrize(("kind", "settings"), [("qwen2", {}), ("mixtral", EXPERTS)])
def test_a_block_takes_four_launches(count_launches, device, kind, settings):
    model, dense = pair(kind, **settings)
    model.to(device)
    assert count_launches(model) == count_launches(model, mode=torch.inference_mode) == 4
    assert_same_logits(model, dense)
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    assert count_launches(compiled, TOKENS) == 4
    with torch.no_grad():
        assert_close(compiled(TOKENS.to(device)).logits, dense(TOKENS).logits)


def test_a_compiled_step_unwraps_no_packed_weight(monkeypatch):
    """The guards of PyTorch 2.11 and 2.13 would do that in Python, for each layer and token."""
    compiled = torch.compile(pair()[0].model.layers[0].mlp, fullgraph=True, backend="eager")
    with torch.no_grad(), torch._dynamo.config.patch(error_on_recompile=True):
        expected = compiled(x := torch.randn(1, 64))
        monkeypatch.delattr(PackedTensor, "__tensor_flatten__")
        assert torch.equal(compiled(x), expected)


def test_hooks_still_see_and_change_each_layer():
    model, dense = pair()
    for each in (model, dense):
        first, second = each.model.layers
        first.self_attn.k_proj.register_forward_pre_hook(lambda _, x: x[0] * 2)
        second.self_attn.v_proj.register_forward_hook(lambda _, x, y: y * 3)
        first.mlp.gate_proj.register_forward_hook(lambda _, x, y: -y)
        second.mlp.act_fn = torch.nn.Tanh()
    assert_same_logits(model, dense)


@torch.inference_mode()
def test_a_layer_that_is_called_alone_sees_a_rewritten_x():
    (model, dense), x = pair(), torch.randn(1, 64)
    model(TOKENS[:, :1])
    attention = model.model.layers[0].self_attn
    attention.q_proj(x)
    assert_close(attention.k_proj(x.neg_()), dense.model.layers[0].self_attn.k_proj(x))


def test_groups_follow_new_weights(count_launches):
    (model, _), dense = pair(), make_model()
    other = copy.deepcopy(dense)
    swap(other, "q8_0")
    model.load_state_dict(other.state_dict())
    dense = rounded_like(dense, other)
    assert_same_logits(model, dense)
    assert count_launches(model) == 4
    for each in (model, dense):
        block = each.model.layers[0]
        block.mlp.up_proj.weight = torch.nn.Parameter(block.mlp.up_proj.weight * 2)
        block.self_attn.v_proj.weight = block.self_attn.k_proj.weight
    assert_same_logits(model, dense)


@pytest.mark.parametrize(("kind", "settings"), [("llama", {}), ("gpt_oss", EXPERTS)])
def test_gradients_reach_the_input(kind, settings):
    gradients = []
    for each in pair(kind, **settings):
        x = each.model.embed_tokens(TOKENS).requires_grad_()
        gradients += torch.autograd.grad(each(inputs_embeds=x).logits.square().sum(), x)
    assert_close(*gradients)


def test_generate_with_a_static_cache(cuda):
    model, dense = pair()
    options = {"max_new_tokens": 6, "min_new_tokens": 6, "do_sample": False}
    result = model.to(cuda).generate(TOKENS.to(cuda), cache_implementation="static", **options)
    assert result.tolist() == dense.generate(TOKENS, **options).tolist()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_fused_norm_rounds_as_the_models_own(device, dtype):
    norms = [each.model.norm.to(device, dtype) for each in pair()]
    x = torch.randn(9, 64, device=device, dtype=dtype) * 50
    assert type(norms[0]) is not type(norms[1])
    assert (norms[0](x) - norms[1](x)).norm() <= 1e-6 * norms[1](x).norm()


def test_fused_modules_look_like_the_models_own_and_survive_copies(count_launches):
    model, dense = pair()
    block, own = model.model.layers[0], dense.model.layers[0]
    for name in ("self_attn", "mlp", "input_layernorm"):
        fused, plain = getattr(block, name), getattr(own, name)
        assert isinstance(fused, type(plain)) and type(fused).__name__ == type(plain).__name__
        assert inspect.signature(fused.forward) == inspect.signature(plain.forward)
    for other in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert count_launches(other) == 4
        assert_same_logits(other, dense)
    x = torch.randn(1, 64)
    assert_close(block.mlp(x=x), own.mlp(x))


@torch.no_grad()
def test_a_compiled_mlp_notices_a_new_layer():
    mlp, dense = (each.model.layers[0].mlp for each in pair())
    compiled, x = torch.compile(mlp, fullgraph=True, backend="eager"), torch.randn(1, 64)
    assert_close(compiled(x), dense(x))
    mlp.up_proj = dense.up_proj = torch.nn.Linear(64, 160)
    assert_close(compiled(x), dense(x))
