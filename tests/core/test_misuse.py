"""Misuse of core.hpp and ptx.hpp fails to compile, and the first error says why."""

import os
import subprocess
from pathlib import Path

import pytest

INCLUDE = Path(__file__).parents[2] / "include"

MISUSES = [
    ("ShapeDivExact<Shape<1, 10>, Shape<1, 4>>{}", "leaves a remainder"),
    ("ShapeDiv<Shape<>, Shape<0>>{}", "an extent of zero"),
    ("ShapeDivCeiling<Shape<>, Shape<1, 0>>{}", "an extent of zero"),
    ("ShapeCount<Shape<128, 4096, 4096>>::kCount", "overflows int"),
    ("ShapeScale<Shape<65536>, 32768>{}", "overflows int"),
    ("ShapeAdd<Shape<INT32_MAX>, Shape<>>{}", "overflows int"),
    ("ShapeStrides<Shape<1, 65536, 65536>, 1>{}", "overflows int"),
    ("ComputeOffsetFromShape<Shape<129, 4096, 4096>>{}", "pass std::int64_t"),
    ("ComputeCoordinateFromOffset<Shape<1, 0>>{}", "extents are positive"),
    ("Swizzle<3, 4, 2>{}", "must not overlap"),
    ("count_bank_conflicts<12>([](int) { return 0; })", "1, 2, 4, 8 or 16 bytes"),
    ("aligned_size_t<12>(24)", "must be a power of two"),
    ("aligned_size_t<0>(0)", "must be a power of two"),
    ("integer_subbyte<9>{}", "1 to 8 bits"),
    ("Array<float, -1>{}", "negative number of elements"),
    ("*Array<int4b_t, 8>{}.cbegin() = int4b_t(1)", "cannot be assigned"),
    ("PackedSpan<const int4b_t>{}.atomic_store(0, {})", "cannot be assigned"),
    ("PackedSpan<half_t>{}", "numbers of 8 bits or fewer"),
    ("pair_from_bits<float>(0)", "half_t or bfloat16_t"),
    ("fields_to_pair<half_t, 4, 13>(0)", "within its 16-bit half"),
    ("fields_to_pair<bfloat16_t, 4, 0, 129>(0)", "a zero point lies between"),
    ("float8_to_pair<half_t, float_ue8m0_t>(0)", "float_e4m3_t or float_e5m2_t"),
    ("ptx::shr(char{}, 1)", "16, 32 or 64 bits"),
    ("ptx::shl(true, 1)", "16, 32 or 64 bits"),
    ("ptx::bfe(1.0F, 0, 1)", "an integer of 32 or 64 bits"),
    ("ptx::bfi(short{}, short{}, 0, 1)", "32 or 64 bits"),
    ("ptx::prmt(1.0, 0, 0)", "a 32-bit type"),
    ("ptx::lop3<256>(0, 0, 0)", "has eight bits"),
    ("ptx::dp4a(1.0F, 1, 0)", "two 32-bit integers"),
]


def errors_of(expression):
    source = f"""
        #include <subtile/core.hpp>
        #include <subtile/ptx.hpp>
        using namespace subtile;
        void use() {{ (void)({expression}); }}
    """
    command = [os.environ.get("CXX", "c++"), "-std=c++17", "-fsyntax-only", f"-I{INCLUDE}", "-xc++"]
    result = subprocess.run(
        [*command, "-"], input=source, text=True, capture_output=True, check=False
    )
    return [line for line in result.stderr.splitlines() if "error:" in line]


def test_right_use_compiles():
    assert errors_of("ShapeDivExact<Shape<1, 12>, Shape<1, 4>>{}") == []


@pytest.mark.parametrize(("expression", "reason"), MISUSES)
def test_misuse_says_why(expression, reason):
    errors = errors_of(expression)
    assert errors, "it compiled"
    assert reason in errors[0]
