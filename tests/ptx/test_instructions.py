"""Each wrapper compiles to the PTX that it names and nothing else. Needs nvcc, but no GPU."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

INCLUDE = Path(__file__).parents[2] / "include"

SHR = {
    "shr.s16": ["short"],
    "shr.s32": ["int"],
    "shr.s64": ["long", "long long"],
    "shr.b16": ["unsigned short", "half_t"],
    "shr.b32": ["unsigned", "float"],
    "shr.b64": ["unsigned long", "unsigned long long", "double"],
}
FIELD = ["lop3.b32", "sub.rn.f16x2"]

# (the type of a and b, an expression of a, b and the uint32_t n, its instructions)
CASES = [(name, "ptx::shr(a, n)", [shr]) for shr, names in SHR.items() for name in names] + [
    ("short", "ptx::shl(a, n)", ["shl.b16"]),
    ("float", "ptx::shl(a, n)", ["shl.b32"]),
    ("long", "ptx::shl(a, n)", ["shl.b64"]),
    ("unsigned", "ptx::shf_l_clamp(a, b, n)", ["shf.l.clamp.b32"]),
    ("unsigned", "ptx::shf_l_wrap(a, b, n)", ["shf.l.wrap.b32"]),
    ("unsigned", "ptx::shf_r_clamp(a, b, n)", ["shf.r.clamp.b32"]),
    ("unsigned", "ptx::shf_r_wrap(a, b, n)", ["shf.r.wrap.b32"]),
    ("unsigned", "ptx::prmt(a, b, n)", ["prmt.b32"]),
    ("unsigned", "ptx::prmt_f4e(a, b, n)", ["prmt.b32.f4e"]),
    ("unsigned", "ptx::lop3<0xEA>(a, b, n)", ["lop3.b32"]),
    ("int", "ptx::bfe(a, 3, 5)", ["bfe.s32"]),
    ("unsigned long", "ptx::bfe(a, 3, 5)", ["bfe.u64"]),
    ("unsigned", "ptx::bfi(a, b, 3, 5)", ["bfi.b32"]),
    ("unsigned", "ptx::bmsk_clamp(a, b)", ["bmsk.clamp.b32"]),
    ("unsigned", "ptx::bmsk_wrap(a, b)", ["bmsk.wrap.b32"]),
    ("int", "ptx::dp4a(a, n, b)", ["dp4a.s32.u32"]),
    ("float", "ptx::ex2_approx(a)", ["ex2.approx.ftz.f32"]),
    ("char*", "(ptx::prefetch_l2(a), n)", ["prefetch.global.L2"]),
    ("unsigned long*", "(ptx::ld_acquire_gpu(a), a)", ["ld.acquire.gpu.global.b64"]),
    ("unsigned long*", "(ptx::st_release_gpu(a, n), a)", ["st.release.gpu.global.b64"]),
    ("float", "pack_pair<bfloat16_t>(a, b)", ["cvt.rn.bf16x2.f32"]),
    ("Pair<half_t>", "subtile::fma(a, b, a)", ["fma.rn.f16x2"]),
    ("Pair<bfloat16_t>", "multiply(a, b)", ["mul.rn.bf16x2"]),
    ("unsigned", "fields_to_pair<half_t, 4, 0, 8>(a)", FIELD),
    ("unsigned", "fields_to_pair<half_t, 4, 4, 8>(a)", FIELD),
    ("unsigned", "fields_to_pair<half_t, 4, 12, 8>(a)", ["shr.u32", *FIELD]),
    ("unsigned", "signed_fields_to_pair<half_t, 8, 0>(a)", FIELD),
    ("unsigned", "fields_to_pair<bfloat16_t, 2, 4>(a)", ["lop3.b32", "sub.rn.bf16x2"]),
    (
        "unsigned",
        "signed_fields_to_pair<bfloat16_t, 8, 0>(a)",
        ["lop3.b32"] * 2 + ["sub.rn.bf16x2"],
    ),
    ("unsigned", "float8_to_pair<half_t, float_e5m2_t>(a)", ["prmt.b32"]),
    ("unsigned short", "float8_to_pair<half_t, float_e4m3_t>(a)", ["cvt.rn.f16x2.e4m3x2"]),
]

# Each thread loads a 16-byte Array from shared memory and uses all its elements.
ARRAY_ELEMENTS = ["uint32_t", "half_t", "uint4b_t"]
ARRAY_KERNEL = """
extern "C" __global__ void array_of_{element}(float* sum) {{
  using Vector = Array<{element}, 128 / sizeof_bits_v<{element}>>;
  extern __shared__ uint4 shared[];
  Vector vector = reinterpret_cast<const Vector*>(shared)[threadIdx.x];
  vector[1] = {element}(vector[0] + vector[1]);
  float total = vector.raw_data()[3];
  #pragma unroll
  for (int i = 0; i < Vector::kElements; ++i) total += vector[i];
  *sum = total;
}}
"""


@pytest.fixture(scope="module")
def kernels(tmp_path_factory):
    """The instructions of each kernel, by its name."""
    if shutil.which("nvcc") is None:
        pytest.skip("no nvcc")
    headers = ["core.hpp", "ptx.hpp", "ptx/ex2.cuh", "ptx/ld_st.cuh", "ptx/prefetch.cuh"]
    source = "".join(f"#include <subtile/{header}>\n" for header in headers)
    source += "using namespace subtile;\n"
    for i, (operand, expression, _) in enumerate(CASES):
        source += f"""
        extern "C" __global__ void case{i}({operand} a, {operand} b, unsigned n, void* out) {{
            const auto result = {expression};
            *static_cast<std::remove_const_t<decltype(result)>*>(out) = result;
        }}\n"""
    source += "".join(ARRAY_KERNEL.format(element=element) for element in ARRAY_ELEMENTS)
    path = tmp_path_factory.mktemp("ptx") / "kernels.cu"
    path.write_text(source)
    output = path.with_suffix(".ptx")
    subprocess.run(
        ["nvcc", "-std=c++17", "-arch=sm_90", "-ptx", f"-I{INCLUDE}", path, "-o", output],
        check=True,
    )
    entries = re.findall(
        r"\.entry (\w+)\(.*?^\{(.*?)^\}", output.read_text(), re.DOTALL | re.MULTILINE
    )
    return {
        name: re.findall(r"^\s*([a-z][\w.:]+)\s.*;", body, re.MULTILINE) for name, body in entries
    }


@pytest.mark.parametrize("i", range(len(CASES)), ids=[f"{case[0]}: {case[1]}" for case in CASES])
def test_compiles_to_its_instructions(kernels, i):
    plumbing = ("ld.param", "st.global", "cvta.", "mov.", "ret")
    assert [name for name in kernels[f"case{i}"] if not name.startswith(plumbing)] == CASES[i][2]


@pytest.mark.parametrize("element", ARRAY_ELEMENTS)
def test_array_takes_one_load_and_stays_in_registers(kernels, element):
    accesses = [name for name in kernels[f"array_of_{element}"] if re.search("shared|local", name)]
    assert len(accesses) == 1
    assert re.fullmatch(r"ld\.shared\.v(4\..32|2\..64)", accesses[0])
