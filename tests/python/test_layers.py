"""`Linear` and `Experts` under everything that PyTorch does with a module."""

import copy
import gc
import io
import pickle

import pytest
import torch
from judging import BOUNDS, assert_close, values_of
from torch.autograd import forward_ad

import subtile
from subtile.torch import Experts, Linear, _operand

E, N, K = 4, 72, 256


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def make_linear(device="cpu", format="int4g64"):
    return Linear(torch.randn(N, K), torch.randn(N), format=format, device=device)


def expected_of(layer, x):
    return x.cpu().double() @ values_of(layer.source).T + layer.bias.cpu().double()


def assert_works(layer, like=None):
    x = torch.randn(3, K, device=layer.bias.device)
    assert_close(layer(x), expected_of(like or layer, x))
    # Through the operator, which finds the weights by their handle.
    assert_close(layer(x.requires_grad_()), expected_of(like or layer, x))


@pytest.mark.parametrize("dtype", BOUNDS)
def test_forward_and_gradients(device, dtype):
    layer = make_linear(device).to(dtype).requires_grad_()
    x = torch.randn(K, 5, 2, device=device, dtype=dtype).permute(2, 1, 0).requires_grad_()
    y = layer(x)
    assert y.dtype == dtype
    assert_close(y, expected_of(layer, x))
    dy = torch.randn_like(y)
    y.backward(dy)
    assert_close(x.grad, dy.cpu().double() @ values_of(layer.source))
    assert_close(layer.bias.grad, dy.double().sum((0, 1)))


def test_vectors_and_empty_batches(device):
    layer, x = make_linear(device), torch.randn(K, device=device)
    assert_close(layer(x), expected_of(layer, x))
    assert layer(x.new_empty(0, K)).shape == (0, N)


@pytest.mark.parametrize("indices", [[3, 0, -1], [[1, 1], [2, E], [0, 3]]])
def test_experts_and_their_gradients(device, indices):
    layer = Experts(torch.randn(E, N, K), torch.randn(E, N), format="q4_0", device=device)
    layer.requires_grad_()
    x, experts = torch.randn(3, K, device=device, requires_grad=True), torch.tensor(indices)
    y = layer(x, experts.to(device))

    x64, bias64 = (each.detach().cpu().double().requires_grad_() for each in (x, layer.bias))
    chosen = experts.clamp(0, E - 1)
    expected = torch.einsum("mk,m...nk->m...n", x64, values_of(layer.source)[chosen])
    expected = (expected + bias64[chosen]) * (chosen == experts)[..., None]
    assert_close(y, expected)
    dy = torch.randn_like(y)
    y.backward(dy)
    expected.backward(dy.cpu().double())
    assert_close(x.grad, x64.grad)
    assert_close(layer.bias.grad, bias64.grad)


def test_forward_mode_and_second_derivatives():
    layer, x, dx, dbias = make_linear(), torch.randn(3, K), torch.randn(3, K), torch.randn(N)
    w = values_of(layer.source)
    assert_close(torch.func.jvp(layer, (x,), (dx,))[1], dx.double() @ w.T)
    with forward_ad.dual_level():
        bias = forward_ad.make_dual(layer.bias, dbias)
        y = torch.func.functional_call(layer, {"bias": bias}, forward_ad.make_dual(x, dx))
        assert_close(forward_ad.unpack_dual(y).tangent, dx.double() @ w.T + dbias)

    def loss(x):
        return layer(x).square().sum() / 2

    curved = dx.double() @ w.T @ w
    assert_close(torch.func.jvp(torch.func.grad(loss), (x,), (dx,))[1], curved)
    assert_close(torch.autograd.functional.hvp(loss, x, dx)[1], curved)

    stack, experts = Experts(torch.randn(E, N, K), format="q4_0"), torch.tensor([[1], [E], [0]])
    assert_close(torch.func.jvp(lambda x: stack(x, experts), (x,), (dx,))[1], stack(dx, experts))


def test_a_negated_view_keeps_its_sign():
    layer, x = make_linear(), torch.randn(3, K)
    assert_close(layer(x._neg_view()), expected_of(layer, -x))


@pytest.mark.parametrize(
    "rewrite",
    [
        lambda layer, other: layer.load_state_dict(other.state_dict()),
        lambda layer, other: layer.weights.reload(other.source),
    ],
)
def test_rewritten_weights_are_saved_and_seen_by_autograd(rewrite):
    layer, other, restored = (Linear(subtile.random((N, K), "q8_0", seed)) for seed in range(3))
    loss = layer(x := torch.randn(K, requires_grad=True)).sum()
    rewrite(layer, other)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    restored.load_state_dict(layer.state_dict())
    assert torch.equal(restored(x), other(x))


def test_compiles_whole_with_gradients(device):
    layer = make_linear(device)
    stack = Experts(torch.randn(E, N, K), format="q8_0", device=device)

    def both(x, experts):
        return layer(x) + stack(x, experts).sum(-2)

    compiled = torch.compile(both, fullgraph=True, dynamic=True, backend="aot_eager")
    for rows in (3, 7):
        x = torch.randn(rows, K, device=device, requires_grad=True)
        experts = torch.randint(E, (rows, 2), device=device)
        y, expected = compiled(x, experts), both(x, experts)
        assert_close(y, expected)
        assert_close(*(torch.autograd.grad(each.sum(), x)[0] for each in (y, expected)))


def test_layers_share_inductors_code(device):
    mode = "default" if device == "cpu" else "reduce-overhead"
    compiled = torch.compile(lambda layer, x: layer(x), fullgraph=True, mode=mode)
    with torch.no_grad(), torch._dynamo.config.patch(error_on_recompile=True):
        for format in ("int4g64", "q8_0", "q4_0"):
            layer = make_linear(device, format)
            for _ in range(3):
                x = torch.randn(3, K, device=device)
                assert_close(compiled(layer, x), expected_of(layer, x))
            del layer  # The next one may get its memory.


def test_frozen_by_inductor():
    model = torch.nn.Sequential(*(Linear(torch.randn(K, K), format="q8_0") for _ in range(2)))
    x = torch.randn(2, K)
    with torch.no_grad(), torch._inductor.config.patch(freezing=True):
        assert_close(torch.compile(model.eval(), fullgraph=True)(x), model(x))


def test_cuda_graph_follows_its_inputs_and_loaded_weights(cuda):
    layer, other = make_linear(cuda), make_linear(cuda)
    stack = Experts(torch.randn(E, N, K), format="q4_0", device=cuda)
    x, experts = torch.zeros(3, K, device=cuda), torch.zeros(3, dtype=torch.int64, device=cuda)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y, routed, bare = layer(x), stack(x, experts), subtile.matmul(x, layer.weights)
    x.normal_()
    experts.fill_(2)
    layer.load_state_dict(other.state_dict())
    graph.replay()
    assert_close(y, expected_of(other, x))
    assert_close(routed, x.cpu().double() @ values_of(stack.source)[2].T)
    assert_close(bare, x.cpu().double() @ values_of(other.source).T)
    with pytest.raises(RuntimeError, match="a CUDA graph has captured"):
        layer.load_state_dict(make_linear(cuda, "q8_0").state_dict())


def test_moves_between_devices(cuda):
    model = torch.nn.Sequential(make_linear())
    assert model.cuda()[0].weights.device == cuda
    assert_works(model[0])
    with pytest.raises(subtile.Error, match=r"cpu.*cuda:0"):
        model(torch.randn(K))
    file = io.BytesIO()
    torch.save(model, file)
    file.seek(0)
    restored = torch.load(file, map_location="cpu", weights_only=False)
    assert restored[0].weights.device == model.cpu()[0].weights.device == "cpu"
    assert_works(restored[0], like=model[0])
    assert_works(model[0])


def test_survives_casts_sharing_and_a_failed_move():
    layer = make_linear().half().float().share_memory()
    with pytest.raises(subtile.Error, match="meta"):
        layer.to("meta")
    assert_works(layer)


@pytest.mark.parametrize("format", ["int4g64", "q8_0"])
def test_state_dict(device, format):
    saved, layer, file = make_linear(device, format), make_linear(device), io.BytesIO()
    torch.save(saved.state_dict(), file)
    file.seek(0)
    layer.load_state_dict(torch.load(file, weights_only=True))
    assert layer.weights.format == format
    assert_works(layer, like=saved)


def test_state_dict_that_does_not_fit():
    layer = make_linear()
    with pytest.raises(RuntimeError, match=r"\[72, 64\].*\[72, 256\]"):
        layer.load_state_dict(Linear(torch.randn(N, 64), torch.randn(N)).state_dict())
    with pytest.raises(RuntimeError, match=r"(?s)Missing.*packed_weight.*Unexpected.*weight"):
        layer.load_state_dict(torch.nn.Linear(K, N).state_dict())


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_copies_are_independent(device, duplicate):
    layer = make_linear(device)
    other = duplicate(layer)
    assert_works(other, like=layer)
    layer.load_state_dict(make_linear().state_dict())
    assert_works(other)


def test_a_later_pickle_is_refused():
    state = make_linear().__getstate__() | {"_pickle_version": 3}
    with pytest.raises(subtile.Error, match="a later subtile"):
        Linear.__new__(Linear).__setstate__(state)


def test_refers_to_no_tensor_that_it_was_made_from():
    tensor = subtile.random((N, K), "q8_0")
    values, layer, shard = values_of(tensor), Linear(tensor), Linear(tensor, shard=(1, 8, 40))
    subtile.copy(tensor, torch.zeros(N, K))
    assert torch.equal(values_of(layer.source), values)
    with pytest.raises(subtile.Error, match="rewritten"):
        shard.state_dict()


def test_weights_live_as_long_as_autograd_needs_them():
    layer, x = make_linear(), torch.randn(K, requires_grad=True)
    address, values, y = layer.weight.handle.data_ptr(), values_of(layer.source), layer(x)
    del layer
    gc.collect()
    y.sum().backward()
    assert_close(x.grad, values.sum(0))
    del y
    gc.collect()
    assert address not in _operand._operands
    assert make_linear().weight.handle.data_ptr() != address


def test_matmul_takes_and_gives_torch_tensors(device):
    layer, x = make_linear(device), torch.randn(3, K, device=device, dtype=torch.bfloat16)
    assert_close(subtile.matmul(x, layer.weights, bias=layer.bias), expected_of(layer, x))
    assert torch.from_dlpack(subtile.from_dlpack(x)).data_ptr() == x.data_ptr()
    with pytest.raises(subtile.Error, match="gradient"):
        subtile.matmul(x.requires_grad_(), layer.weights)


def test_uses_pytorchs_threads():
    layer, before = Linear(torch.randn(2048, K), torch.randn(2048)), torch.get_num_threads()
    try:
        for count in (1, 3):
            torch.set_num_threads(count)
            assert subtile.threads() == count
            assert_works(layer)
    finally:
        torch.set_num_threads(before)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: make_linear()(torch.randn(2, 100)), r"100.*256|256.*100"),
        (lambda: make_linear()(torch.randn(K).double()), "f16, bf16 or f32, not f64"),
        (lambda: make_linear().double()(torch.randn(K)), "bias.*f32, not f64"),
        (lambda: Linear(torch.randn(N, K), torch.randn(5)), r"\[5\].*\[72, 256\]"),
        (lambda: Linear(torch.randn(E, N, K)), r"\[N, K\].*\[4, 72, 256\]"),
    ],
)
def test_errors_name_both_sides(call, message):
    with pytest.raises(subtile.Error, match=message):
        call()
