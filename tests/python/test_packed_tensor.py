"""A packed parameter under code that takes it for a dense one."""

import pytest
import torch
from judging import assert_close, values_of
from torch.nn import functional

import subtile
from subtile.torch import Experts, Linear, _operators

E, N, K = 3, 40, 64
X, DY, BIAS = torch.randn(5, K), torch.randn(5, N), torch.randn(N)
IDS = torch.tensor([[3, 0], [N - 1, 3]])


def make(device="cpu", shape=(N, K)):
    kind = Linear if len(shape) == 2 else Experts
    layer = kind(subtile.random(shape, "q4_0"), device=device)
    return layer, values_of(layer.source).float().to(device)


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize(
    ("shape", "use"),
    [
        ((N, K), lambda w: functional.linear(X.to(w.device)[None], w, BIAS.to(w.device))),
        ((N, K), lambda w: X.to(w.device) @ w.T),
        ((N, K), lambda w: torch.addmm(BIAS.to(w.device), X.to(w.device), w.transpose(0, 1))),
        ((N, K), lambda w: DY.to(w.device) @ w),
        ((N, K), lambda w: w @ X.to(w.device).T),
        ((N, K), lambda w: functional.embedding(IDS.to(w.device), w)),
        ((E, N, K), lambda w: functional.linear(X.to(w.device), w[2], BIAS.to(w.device))),
        ((E, N, K), lambda w: torch.bmm(X.to(w.device).expand(E, 5, K), w.mT)),
    ],
)
def test_products_and_lookups_decode_no_matrix(monkeypatch, device, mode, shape, use):
    layer, dense = make(device, shape)
    monkeypatch.delattr(_operators, "dequantize")
    with mode():
        assert_close(use(layer.weight), use(dense))


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize(
    "use",
    [
        lambda w: w * 2,
        lambda w: w[3:9, ::2] + 0,
        lambda w: X @ w.chunk(2)[1].T,
        lambda w: w.T.reshape(-1).clone(),
        lambda w: torch.einsum("mk,nk->mn", X, w),
        lambda w: torch.tensor(w.double().tolist()),
        lambda w: torch.ones_like(w),
    ],
)
def test_other_operators_see_the_values(mode, use):
    layer, dense = make()
    with mode():
        assert_close(use(layer.weight), use(dense))


def test_gradients_pass_through_any_product():
    (layer, dense), x = make(), X.clone().requires_grad_()
    (x @ layer.weight.T).backward(DY)
    assert_close(x.grad, DY @ dense)


def test_an_index_outside_an_embedding_is_an_error():
    with pytest.raises(RuntimeError, match="out of range"):
        functional.embedding(torch.tensor([N]), make()[0].weight)


def add_to_data(weight):
    weight.data += 0.01 * weight.abs().max()


def set_row(weight):
    weight.data[3] = 0.5


def set_data(weight):
    weight.data = weight * 2


@pytest.mark.parametrize("write", [add_to_data, set_row, set_data, lambda w: w.T[5].neg_()])
def test_writes_are_kept_in_8_bits(write):
    layer, dense = make()
    before, copy_in_f16 = dense.clone(), layer.weight.half()
    with pytest.warns(UserWarning, match="q4_0 weights were written, and are now q8_0"):
        write(layer.weight)
    write(dense)
    assert (values_of(layer.source) - dense).abs().max() <= dense.abs().max() / 250
    assert_close(layer(X), X @ values_of(layer.source).float().T)
    assert_close(copy_in_f16.dequantize(), before)


def test_a_write_of_the_same_values_changes_nothing():
    layer, dense = make()
    layer.weight.copy_(dense)
    assert layer.weights.format == "q4_0"


def test_it_reports_its_own_size_and_stays_frozen():
    layer, _ = make()
    weight = layer.requires_grad_().weight
    assert weight.nbytes == round(weight.numel() * weight.element_size()) == layer.weights.bytes
    assert (weight.shape, weight.dtype, weight.requires_grad) == ((N, K), torch.float32, False)
    with pytest.raises(BufferError, match="dequantize"):
        subtile.from_dlpack(weight)


def misaligned(tensor):
    memory = torch.frombuffer(bytearray(tensor.nbytes + 1), dtype=tensor.dtype, offset=1)
    return memory.view(tensor.shape).copy_(tensor)


def test_operands_may_start_at_any_byte():
    (layer, dense), (stack, experts) = make(), make(shape=(E, N, K))
    y = functional.linear(misaligned(X), layer.weight, misaligned(BIAS))
    assert_close(y, functional.linear(X, dense, BIAS))
    assert_close(functional.embedding(misaligned(IDS), layer.weight), dense[IDS])
    assert_close(stack(X, misaligned(torch.full((5,), 2))), X @ experts[2].T)
