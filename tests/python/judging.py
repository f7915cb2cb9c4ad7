"""The bounds that results must meet, against products in float64."""

import torch

import subtile

BOUNDS = {torch.float32: 2e-5, torch.float16: 2e-3, torch.bfloat16: 1e-2}


def values_of(tensor):
    return torch.from_dlpack(subtile.to(subtile.dequantize(tensor), "cpu")).double()


def error_of(result, expected):
    assert result.shape == expected.shape
    difference = result.detach().cpu().double() - expected.detach().cpu().double()
    return float(difference.norm() / expected.detach().double().norm())


def assert_close(result, expected):
    assert error_of(result, expected) <= BOUNDS[result.dtype]
