"""Judges the narrow floats against ml_dtypes, and their fma against exact fractions."""

import ctypes
import os
import subprocess
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

ml_dtypes = pytest.importorskip("ml_dtypes")

HERE = Path(__file__).parent
DTYPES = {
    "float_e2m1_t": ml_dtypes.float4_e2m1fn,
    "float_e2m3_t": ml_dtypes.float6_e2m3fn,
    "float_e3m2_t": ml_dtypes.float6_e3m2fn,
    "float_e4m3_t": ml_dtypes.float8_e4m3fn,
    "float_e5m2_t": ml_dtypes.float8_e5m2,
    "float_ue8m0_t": ml_dtypes.float8_e8m0fnu,
    "half_t": np.float16,
    "bfloat16_t": ml_dtypes.bfloat16,
}

pytestmark = pytest.mark.filterwarnings("ignore:(overflow|invalid value) encountered in cast")


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("floats") / "floats.so"
    flags = ["-std=c++17", "-O2", "-shared", "-fPIC", f"-I{HERE.parents[1] / 'include'}"]
    compiler = os.environ.get("CXX", "c++")
    subprocess.run([compiler, *flags, HERE / "float_exports.cpp", "-o", path], check=True)
    return ctypes.CDLL(str(path))


def apply(function, inputs, dtype):
    outputs = np.empty(inputs.size, dtype)
    function(inputs.ctypes, outputs.ctypes, ctypes.c_size_t(inputs.size))
    return outputs


def storage(dtype):
    return f"u{np.dtype(dtype).itemsize}"


def every_value(dtype):
    codes = np.arange(1 << ml_dtypes.finfo(dtype).bits)
    return codes.astype(storage(dtype)).view(dtype).astype(np.float32)


@pytest.mark.parametrize("name", DTYPES)
def test_every_code_decodes(library, name):
    expected = every_value(DTYPES[name])
    values = apply(library[f"decode_{name}"], np.arange(expected.size, dtype=np.uint32), np.float32)
    numbers = ~np.isnan(expected)
    np.testing.assert_array_equal(np.isnan(values), ~numbers)
    np.testing.assert_array_equal(values[numbers].view("u4"), expected[numbers].view("u4"))


@pytest.mark.parametrize("name", DTYPES)
def test_every_value_and_tie_rounds_to_nearest_even(library, name):
    dtype = DTYPES[name]
    values = every_value(dtype)
    finite = np.unique(values[np.isfinite(values)]).astype(np.float64)
    ties = ((finite[:-1] + finite[1:]) / 2).astype(np.float32)
    beside_ties = [np.nextafter(ties, np.float32(way)) for way in (-np.inf, np.inf)]
    anywhere = np.random.default_rng(0).integers(1 << 32, size=1 << 20, dtype="u4").view("f4")
    inputs = np.concatenate([values, ties, *beside_ties, anywhere])
    inputs = inputs[~np.isnan(inputs)]

    if name == "float_ue8m0_t":
        inputs = inputs[inputs > 0]
    # Where a type has no infinity we saturate, and ml_dtypes may give NaN.
    judged = inputs if np.isinf(values).any() else np.minimum(inputs, finite[-1]).clip(-finite[-1])
    expected = judged.astype(np.float32).astype(dtype).view(storage(dtype))
    np.testing.assert_array_equal(apply(library[f"encode_{name}"], inputs, np.uint32), expected)


def round_exactly(value, info):
    if value == 0:
        return 0.0
    exponent = abs(value.numerator).bit_length() - value.denominator.bit_length()
    step = Fraction(2) ** (max(exponent, info.minexp) - info.nmant)
    rounded = float(round(value / step) * step)
    return rounded if abs(rounded) <= float(info.max) else np.copysign(np.inf, rounded)


@pytest.mark.parametrize("name", ["half_t", "bfloat16_t"])
def test_fma_rounds_once(library, name):
    fma = library[f"fma_{name}"]
    fma.restype, fma.argtypes = ctypes.c_float, [ctypes.c_float] * 3
    info = ml_dtypes.finfo(DTYPES[name])
    values = every_value(DTYPES[name])
    cases = np.random.default_rng(0).choice(values[np.isfinite(values)], (20000, 3)).tolist()
    # Half of these products are ties, which only the tiny addend decides.
    tiny = float(info.smallest_subnormal)
    cases += [(1 + i * float(info.eps), 1.5, c) for i in range(32) for c in (tiny, -tiny, 0)]
    for a, b, c in cases:
        exact = Fraction(a) * Fraction(b) + Fraction(c)
        assert fma(a, b, c) == round_exactly(exact, info), (a, b, c)
