"""`swap` keeps what a layer computes, or leaves it and says so."""

import copy
import gc
import pickle
import warnings
import weakref

import pytest
import torch
import transformers
from judging import assert_close, values_of
from tiny_models import (
    TOKENS,
    assert_same_logits,
    block_linears,
    make_model,
    packed_of,
    randomize,
    rounded_like,
)
from torch.nn.utils import parametrizations, prune

import subtile
from subtile.torch import Linear, swap


def one_layer():
    return torch.nn.Sequential(torch.nn.Linear(64, 64)).eval()


def test_quantises_in_place(device):
    dense = make_model(attention_bias=True)
    model = copy.deepcopy(dense).to(device)
    assert swap(model, "int4g32") == dict.fromkeys(block_linears(dense), "int4g32")
    for layer in block_linears(dense).values():
        layer.weight.copy_(values_of(subtile.quantize(layer.weight, "int4g32")))
    for each in (model, copy.deepcopy(model), pickle.loads(pickle.dumps(model)), model.float()):
        assert_same_logits(each, dense)
    assert_same_logits(torch.compile(model, fullgraph=True, backend="eager"), dense)


def test_skips_by_pattern_and_warns_of_ragged_layers():
    model = make_model(intermediate_size=100)
    with pytest.warns(UserWarning, match=r"1 layers stay dense.*layers.0.mlp.down_proj.*32"):
        formats = swap(model, "q4_0", skip=["layers.1.*", "self_attn.*", "up_proj"])
    assert list(formats) == ["model.layers.0.mlp.gate_proj", "lm_head"]
    with pytest.warns(UserWarning, match="'downproj' matches no layer"):
        swap(make_model(), "q4_0", skip=["lm_head", "downproj"])
    with pytest.raises(subtile.Error, match="meta"):
        swap(make_model().to("meta"), "q4_0")


@pytest.mark.parametrize(
    ("tied", "options", "expected"),
    [
        (False, {"embeddings": True}, {"model.embed_tokens"}),
        (False, {"skip": ()}, {"lm_head"}),
        (True, {}, set()),
        (True, {"skip": ()}, {"model.embed_tokens", "lm_head"}),
        (True, {"embeddings": True}, {"model.embed_tokens", "lm_head"}),
        (True, {"embeddings": True, "skip": "lm_head"}, set()),
    ],
)
def test_embeddings_and_heads(tied, options, expected):
    dense = make_model(tie_word_embeddings=tied)
    model = copy.deepcopy(dense)
    assert swap(model, "q4_0", **options).keys() - block_linears(dense).keys() == expected
    assert (model.lm_head.weight is model.model.embed_tokens.weight) == tied
    assert_same_logits(model, rounded_like(dense, model))


def test_hooks_and_subclasses_stay():
    class Doubling(torch.nn.Linear):
        def forward(self, x):
            return 2 * super().forward(x)

    dense = torch.nn.Sequential(torch.nn.Linear(64, 64), Doubling(64, 64))
    dense[0].register_forward_hook(lambda _, x, y: y * 3)
    model, x = copy.deepcopy(dense), torch.randn(4, 64)
    assert swap(model, "q8_0") == {"0": "q8_0", "1": "q8_0"}
    assert [type(each) for each in model] == [Linear, Doubling]
    assert_close(model(x), rounded_like(dense, model)(x))


def hold_codes(layer):
    layer.weight = torch.nn.Parameter(layer.weight.to(torch.float8_e4m3fn), requires_grad=False)


def hold_packed_codes(layer):
    del layer.weight
    layer.register_buffer("weight_packed", torch.zeros(64, 8, dtype=torch.int32))


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda layer: prune.l1_unstructured(layer, "weight", 0.5), "computes their weights"),
        (torch.nn.utils.spectral_norm, "computes their weights"),
        (parametrizations.weight_norm, "computes their weights"),
        (hold_codes, "codes"),
        (hold_packed_codes, "codes"),
        (lambda layer: layer.register_buffer("weight_scale", torch.ones(64, 1)), "codes"),
        (torch.nn.Module.double, "not plain"),
    ],
)
def test_leaves_what_it_cannot_keep(change, reason):
    model = one_layer()
    change(model[0])
    with pytest.warns(UserWarning, match=f"1 layers stay dense, such as 0: .*{reason}"):
        assert swap(model, "q8_0") == {}


def test_a_parametrisation_of_a_packed_layer_applies():
    class Halve(torch.nn.Module):
        def forward(self, weight):
            return weight / 2

    model, x = one_layer(), torch.randn(4, 64)
    swap(model, "q8_0")
    expected = model(x / 2)
    torch.nn.utils.parametrize.register_parametrization(model[0], "weight", Halve())
    assert_close(model(x), expected)


def test_models_that_read_their_weights():
    sizes = {"vocab_size": 96, "d_model": 64, "d_ff": 96, "d_kv": 16, "num_heads": 4}
    t5 = transformers.T5ForConditionalGeneration(transformers.T5Config(num_layers=1, **sizes))
    encoder = torch.nn.TransformerEncoderLayer(64, 4, 96, batch_first=True)
    x = torch.randn(2, 5, 64)
    for dense, run in [
        (t5.eval(), lambda model: model(TOKENS, decoder_input_ids=TOKENS).logits),
        (randomize(encoder), lambda model: model(x)),
    ]:
        model = copy.deepcopy(dense)
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            assert swap(model, "int4g32")
            assert_close(run(model), run(rounded_like(dense, model)))


def test_a_plain_module_is_filled_from_a_checkpoint(tmp_path):
    dense, x = one_layer(), torch.randn(4, 64)
    tensors = {"0.weight": subtile.quantize(dense[0].weight, "q4_0"), "0.bias": dense[0].bias}
    subtile.save(tmp_path / "model.safetensors", tensors)
    model = one_layer().to("meta")
    assert swap(model, checkpoint=tmp_path) == {"0": "q4_0"}
    assert_close(model(x), rounded_like(dense, model)(x))
    subtile.save(tmp_path / "model.safetensors", tensors | {"1.weight": dense[0].weight})
    with pytest.raises(subtile.Error, match=r"1\.weight"):
        swap(one_layer(), checkpoint=tmp_path)


def test_no_cycle_keeps_the_weights_of_a_deleted_model():
    model = make_model()
    swap(model, "q4_0")
    assert model(TOKENS[:, :1]).logits.isfinite().all()
    operands = [weakref.ref(each.packed.operand) for each in packed_of(model).values()]
    gc.collect()
    gc.disable()
    try:
        del model
        assert not any(each() for each in operands)
    finally:
        gc.enable()


def test_packed_layers_reuse_the_memory_of_dense_ones(cuda):
    layers = [torch.nn.Linear(2048, 2048, bias=False, device=cuda) for _ in range(4)]
    model, before = torch.nn.Sequential(*layers), torch.cuda.memory_allocated()
    swap(model, "int4g128")
    change = sum(each.weights.bytes for each in model) - 4 * 2048 * 2048 * 4
    assert torch.cuda.memory_allocated() - before == pytest.approx(change, rel=0.05)
