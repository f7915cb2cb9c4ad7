"""What each of two ranks runs for test_parallel.py."""

import sys

import pytest
import torch
from judging import assert_close, values_of
from torch import distributed

import subtile
from subtile.torch import ColumnParallelLinear, RowParallelLinear

distributed.init_process_group("gloo")
torch.manual_seed(0)
model = subtile.load(sys.argv[1])
up, down = model["up"], model["down"]
(inner, hidden), bias = up.shape, torch.randn(up.shape[0])
out_bias = torch.randn(hidden)


def check(layer, whole, features):
    x = torch.randn(5, features, requires_grad=True)
    y, expected = layer(x), whole(x.double())
    assert_close(y, expected)
    dy = torch.randn_like(y)
    assert_close(torch.autograd.grad(y, x, dy)[0], torch.autograd.grad(expected, x, dy.double())[0])


def whole_up(x):
    return x @ values_of(up).T + bias


def whole_down(x):
    return x @ values_of(down).T + out_bias


column, row = ColumnParallelLinear(up, bias), RowParallelLinear(down, out_bias)
assert column.local.weights.shape == (inner // 2, hidden)
assert row.local.weights.shape == (hidden, inner // 2)
check(lambda x: row(column(x).tanh()), lambda x: whole_down(whole_up(x).tanh()), hidden)
check(ColumnParallelLinear(up, bias, gather_output=True), whole_up, hidden)
check(RowParallelLinear(down, out_bias, split_input=True), whole_down, inner)

restored = RowParallelLinear(torch.zeros(down.shape), torch.zeros(hidden), split_input=True)
restored.load_state_dict(row.state_dict())
check(restored, whole_down, inner)
with pytest.raises(subtile.Error, match=r"7 features.*2 ranks"):
    ColumnParallelLinear(torch.zeros(7, 32))

print(f"rank {distributed.get_rank()} passed\n", end="")
distributed.destroy_process_group()
