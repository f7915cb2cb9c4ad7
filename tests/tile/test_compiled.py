"""What nvcc makes of the tile parts: the instructions of each copy, and the messages for misuse."""

import collections
import re
import shutil
import subprocess
from pathlib import Path

import pytest

INCLUDE = Path(__file__).resolve().parents[2] / "include"
NVCC = shutil.which("nvcc")

pytestmark = pytest.mark.skipif(NVCC is None, reason="nvcc is not installed")

KERNEL = """
extern "C" __global__ void {name}(const char* from, int left, uint4* out) {{
  __shared__ alignas(128) char to[4096];
  __shared__ Barrier barrier;
  Pipeline pipeline;
  {body};
  {sink}
}}
"""
# Keeps the compiler from dropping plain stores, and adds no memory instruction of its own.
SINK = 'asm volatile("// %0" :: "r"(ptx::shared_address(to)) : "memory");'

BULK = "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
EXPECT = "mbarrier.expect_tx.relaxed.cta.shared.b64"
ARRIVE = "cp.async.mbarrier.arrive.shared.b64"
CG16 = "cp.async.cg.shared.global 16"
CA8 = "cp.async.ca.shared.global 8"
CA4 = "cp.async.ca.shared.global 4"


def copy(shape, completion="pipeline", group=""):
    return f"memcpy_async({group and group + ', '}to, from, {shape}, {completion})"


def masked(shape, mask):
    return f"memcpy_async_masked(to, from, {shape}, {mask}, pipeline)"


# Name: the call, then all its memory instructions on sm_80 and, if they differ, on sm_90a.
COPIES = {
    "width_16": (copy("aligned_size_t<16>{16}"), {CG16: 1}),
    "width_8": (copy("aligned_size_t<8>{8}"), {CA8: 1}),
    "width_4": (copy("aligned_size_t<4>{4}"), {CA4: 1}),
    "width_2": (copy("aligned_size_t<2>{2}"), {"ld.global 16": 1, "st.shared 16": 1}),
    "width_1": (copy("aligned_size_t<1>{1}"), {"ld.global 8": 1, "st.shared 8": 1}),
    "width_64": (copy("aligned_size_t<64>{64}"), {CG16: 4}),
    "warp": (copy("aligned_size_t<16>{1024}", group="ThisWarp{}"), {CG16: 2}),
    "range": (copy("aligned_size_t<8>{3072}", group="ThreadRange<128>{32}"), {CA8: 3}),
    "barrier_8": (copy("aligned_size_t<8>{8}", "barrier"), {CA8: 1, ARRIVE: 1}),
    "barrier_16": (
        copy("aligned_size_t<16>{16}", "barrier"),
        {CG16: 1, ARRIVE: 1},
        {BULK: 1, EXPECT: 1},
    ),
    "hinted": (
        copy("aligned_size_t<16>{32}", "barrier, L2Hint::kEvictFirst"),
        {CG16: 2, ARRIVE: 1},
        {BULK + ".L2::cache_hint": 1, EXPECT: 1},
    ),
    "announced": (
        "if constexpr (ptx::kHasSm90) "
        + copy("aligned_size_t<16>{4096}", "AnnouncedBytes{barrier.address()}"),
        {},
        {BULK: 1},
    ),
    "masked_16": (masked("aligned_size_t<16>{16}", "left > 0"), {CG16 + " masked": 1}),
    "masked_4": (masked("aligned_size_t<4>{4}", "left > 0"), {CA4 + " masked": 1}),
}

# Copies that choose at run time: the call, and the kinds of instruction that it chooses among.
BYTEWISE = {"ld.global 8", "st.shared 8"}
BRANCHING_COPIES = {
    "plain_size": (
        copy("size_t(left)"),
        {CG16, CA8, CA4, "ld.global 16", "st.shared 16", *BYTEWISE},
    ),
    "masked_by_count": (masked("aligned_size_t<16>{16}", "left"), {CG16 + " masked", *BYTEWISE}),
}

WGMMA = "wgmma(Accumulator<float, {}>() = {{}}, FragmentA<{}>{{}}, TileDescriptor<half_t, {}>(to))"

# The sentence, and code that must draw it.
MISUSES = {
    "a group needs the members size() and thread_rank()": copy("size_t{4}", group="dim3{}"),
    "the shape of a copy is a size_t or a subtile::aligned_size_t": copy("4.0"),
    "a copy completes on a Barrier, a Pipeline or AnnouncedBytes": copy("size_t{4}", "&barrier"),
    "only bulk copies count towards AnnouncedBytes": copy(
        "aligned_size_t<8>{8}", "AnnouncedBytes{}"
    ),
    "a masked copy does not count towards AnnouncedBytes": (
        "memcpy_async_masked(to, from, aligned_size_t<16>{16}, left, AnnouncedBytes{})"
    ),
    "the mask of a copy is a number of bytes or a bool": masked("size_t{4}", "from + 4"),
    "cp.async copies 4, 8 or 16 bytes": "ptx::cp_async<12>(to, from)",
    "the number of pending groups cannot be negative": "pipeline.wait<-1>()",
    "a ThreadRange has 1 to 1024 threads": "ThreadRange<0> none",
    "a tensor map has 2 or 3 dimensions": "TiledTensor<4> tensor",
    "a tile's origin has one index for each dimension": (
        "load_tile(to, TensorMap<3>{}, {0, 0}, AnnouncedBytes{})"
    ),
    "the elements of a fragment have 8 or 16 bits": "FragmentA<float> a",
    "an Accumulator holds float or int32_t": "Accumulator<half_t> sum",
    "an Accumulator has a multiple of 8 columns": "Accumulator<float, 12> sum",
    "mma has 8 columns": (
        "mma(Accumulator<float, 16>() = {}, FragmentA<half_t>{}, FragmentB<half_t>{})"
    ),
    "mma multiplies half_t by half_t": (
        "mma(Accumulator<float>() = {}, FragmentA<half_t>{}, FragmentB<bfloat16_t>{})"
    ),
    "wgmma multiplies half_t, bfloat16_t or float_e4m3_t": WGMMA.format(8, "int8_t", 8),
    "wgmma has 8, 16, 32, 48, 64, 80, 96, 128, 152": WGMMA.format(40, "half_t", 40),
    "the accumulator has more columns than the tile has rows": WGMMA.format(32, "half_t", 16),
    "a TileDescriptor names a swizzled tile": "TileDescriptor<half_t, 8, TileSwizzle::kNone> b(to)",
    "a TileDescriptor has a multiple of 8 rows": "TileDescriptor<half_t, 12> b(to)",
    "a TransposedTileDescriptor has a multiple of 16 rows": (
        "TransposedTileDescriptor<half_t, 24> b(to)"
    ),
    "A of wgmma has 64 rows": (
        "TileDescriptor<half_t, 32> t(to); wgmma(Accumulator<float>() = {}, t, t)"
    ),
    "ldmatrix loads 2 or 4 matrices": "ptx::ldmatrix<3>(to)",
    "setmaxnreg takes a multiple of 8 from 24 to 256": "ptx::setmaxnreg_inc<100>()",
}


def compile_kernels(folder, bodies, architecture):
    """Compiles one kernel for each named body to PTX, with nothing but the include path."""
    source = folder / "kernels.cu"
    kernels = [KERNEL.format(name=name, body=body, sink=SINK) for name, body in bodies.items()]
    source.write_text("#include <subtile/tile.cuh>\nusing namespace subtile;\n" + "".join(kernels))
    command = [NVCC, "-std=c++17", "-DNDEBUG", f"-I{INCLUDE}", f"-arch=compute_{architecture}"]
    return subprocess.run(
        [*command, "-ptx", source, "-o", "-"], capture_output=True, text=True, check=False
    )


def memory_instructions(ptx):
    """Counts the instructions that move data, talk to a barrier or test an address space."""
    counts = collections.Counter()
    pattern = r"^\s*((?:cp\.|mbarrier\.|isspacep|ld\.(?!param)|st\.)\S*)\s+([^;]*);"
    for name, operands in re.findall(pattern, ptx, re.MULTILINE):
        if name.startswith(("cp.async.ca", "cp.async.cg")):
            _, _, width, *mask = operands.split(", ")
            name += f" {width}" + " masked" * len(mask)
        elif name.startswith(("ld.", "st.")):
            name = re.sub(r"(\.nc)?\.[usb](\d+)$", r" \2", name)
        counts[name] += 1
    return counts


@pytest.fixture(scope="module", params=["80", "90a"])
def compiled(request, tmp_path_factory):
    """The architecture, and each kernel's PTX by name."""
    bodies = {name: case[0] for name, case in (COPIES | BRANCHING_COPIES).items()}
    result = compile_kernels(tmp_path_factory.mktemp("copies"), bodies, request.param)
    assert result.returncode == 0, result.stderr
    entries = result.stdout.split(".entry ")[1:]
    return request.param, {entry[: entry.index("(")]: entry for entry in entries}


@pytest.mark.parametrize("name", COPIES)
def test_shape_picks_exactly_its_instructions(compiled, name):
    architecture, kernels = compiled
    expected = COPIES[name][1 if architecture == "80" else -1]
    assert memory_instructions(kernels[name]) == expected
    assert not re.search(r"\bbra\b", kernels[name])


@pytest.mark.parametrize("name", BRANCHING_COPIES)
def test_run_time_choice_has_each_route(compiled, name):
    _, kernels = compiled
    assert set(memory_instructions(kernels[name])) == BRANCHING_COPIES[name][1]


@pytest.fixture(scope="module")
def errors(tmp_path_factory):
    """One compilation serves every misuse, since each draws a different sentence."""
    bodies = {f"misuse_{i}": body for i, body in enumerate(MISUSES.values())}
    result = compile_kernels(tmp_path_factory.mktemp("misuse"), bodies, "90a")
    assert result.returncode != 0
    return result.stderr


@pytest.mark.parametrize("sentence", MISUSES)
def test_misuse_says_why(errors, sentence):
    assert f'static assertion failed with "{sentence}' in errors.replace("\\'", "'")
