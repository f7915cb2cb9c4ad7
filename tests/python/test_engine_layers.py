"""What the plug-in for vLLM is made of, driven as vLLM drives it, but without vLLM."""

import pytest
import torch
from judging import assert_close, values_of

import subtile
from subtile.torch._hollow import HollowTensor
from subtile.torch._operand import Settings
from subtile.torch._product import ExpertLayer, Product
from subtile.torch._stored import Source, StoredTensor

N, K, E = 64, 512, 4


def stored(format, shape=(N, K), seed=0):
    tensor = subtile.random(shape, format, seed)
    return StoredTensor.of(Source(tensor)), values_of(tensor).float()


def hollow(shape, device="cpu"):
    with torch.device(device):
        return HollowTensor.parameter(shape, torch.float32)


def finish(weight, format=None):
    return Product(weight.parts.finish(format, Settings()))


def merged(device, formats=("q4_k", "q4_k", "q6_k")):
    """The second rank's share of q, k and v."""
    weight, expected = hollow((3 * N // 2, K), device), []
    for index, format in enumerate(formats):
        tensor, values = stored(format, seed=index)
        weight.data.narrow(0, index * N // 2, N // 2).copy_(tensor.narrow(0, N // 2, N // 2))
        expected.append(values[N // 2 :])
    return finish(weight), torch.cat(expected).to(device)


def experts(device, gate="q4_0", up="q8_0"):
    """The second rank's share of gate and up, which come an expert at a time."""
    weight, halves = hollow((E, N, K), device), [stored(gate, (E, N, K)), stored(up, (E, N, K), 1)]
    whole = torch.cat([tensor for tensor, _ in halves], 1)
    for half, stack in enumerate(whole.chunk(2, 1)):
        for index, tensor in enumerate(stack.unbind()):
            weight.data[index].narrow(0, half * N // 2, N // 2).copy_(tensor[N // 2 :])
    packed = weight.parts.finish(None, Settings())
    return packed, [values[:, N // 2 :].to(device) for _, values in halves]


@pytest.mark.parametrize("formats", [("q4_k", "q4_k", "q6_k"), ("gptq4g128-gidx", "fp8", "f16")])
def test_merged_parts_keep_their_formats(device, monkeypatch, formats):
    monkeypatch.delattr(subtile, "quantize")
    (product, values), x = merged(device, formats), torch.randn(3, K, device=device)
    assert product.operand.weights.bytes < values.nbytes / 2
    assert_close(product(x), x @ values.T)


@pytest.mark.parametrize("format", ["q4_k", "awq4g128", "gptq4g128-gidx", "fp8g128x128", "bf16"])
def test_a_share_may_end_inside_a_group(device, format):
    (tensor, values), weight = stored(format), hollow((N, 96), device)
    weight.data.copy_(tensor.narrow(1, 200, 96))
    if format == "bf16":  # It is quantised in the groups of the whole matrix.
        values = values_of(subtile.quantize(values, "int4g128")).float()
    x = torch.randn(3, 96)
    assert_close(finish(weight, "int4g128")(x.to(device)), x @ values[:, 200:296].T)


def test_a_padded_embedding(device):
    (tensor, values), weight = stored("q8_0", (50, K)), hollow((N, K), device)
    weight[:50].data.copy_(tensor)
    weight[50:].data.fill_(0)
    product, indices, x = finish(weight), torch.tensor([49, 0, 60]), torch.randn(2, K)
    values = torch.nn.functional.pad(values, (0, 0, 0, N - 50))
    assert_close(product.rows(indices.to(device)), values[indices])
    assert_close(product(x.to(device)), x @ values.T)


def test_what_is_missing_or_read_is_an_error():
    weight = hollow((2 * N, K))
    weight.data[:N] = stored("q4_0")[0]
    with pytest.raises(subtile.Error, match=f"no tensor for its rows from {N} on"):
        finish(weight)
    with pytest.raises(subtile.Error, match=r"aten\.mul"):
        weight * 2
    with pytest.raises(subtile.Error, match="whole rows"):
        weight.data[:N, :32] = torch.zeros(N, 32)


@torch.inference_mode()
def test_compiled_once_and_captured_at_each_size(device):
    (dense, values), (gate_up, (gate, up)) = merged(device), experts(device)
    (tensor, down), weight = stored("q8_0", (E, K, N // 2)), hollow((E, K, N // 2), device)
    for index, expert in enumerate(tensor.unbind()):
        weight.data[index].copy_(expert)
    mixture = ExpertLayer(gate_up, weight.parts.finish(None, Settings()), "silu")

    def step(x, ids):
        return dense(x), mixture(x, ids, x[:, :2])

    backend = "aot_eager" if device == "cpu" else "inductor"
    compiled = torch.compile(step, fullgraph=True, dynamic=True, backend=backend)
    for tokens in (40, 8, 2):
        x, ids = torch.randn(tokens, K, device=device), torch.randint(E, (tokens, 2), device=device)
        y, z = compiled(x, ids)
        if device != "cpu":
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
                y, z = compiled(x, ids)
            x.normal_(), ids.random_(E)
            graph.replay()
        halves = [torch.einsum("mk,mtnk->mtn", x, each[ids]) for each in (gate, up)]
        assert_close(y, x @ values.T)
        gated = torch.nn.functional.silu(halves[0]) * halves[1]
        assert_close(z, torch.einsum("mt,mti,mtki->mk", x[:, :2], gated, down.to(device)[ids]))
