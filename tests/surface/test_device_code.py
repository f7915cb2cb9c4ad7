"""A first call on CUDA compiles nothing: every kernel ships as machine code. Needs no GPU."""

import re
import shutil
import struct
import subprocess

import pytest

KINDS = {1: "compute", 2: "sm"}
SHIPPED = frozenset({"sm_80", "sm_90", "compute_90"})


def targets_of(binary, folder):
    """The distinct sets of targets among the file's fat binaries, of which each source has one."""
    section = folder / "section"
    command = ["objcopy", "--output-target=binary", "--only-section=.nv_fatbin", binary, section]
    subprocess.run(command, check=True)
    data = section.read_bytes()
    found, position = set(), 0
    while (position := data.find(struct.pack("<I", 0xBA55ED50), position)) >= 0:
        header_size, size = struct.unpack_from("<6xHQ", data, position)
        position += header_size
        end, targets = position + size, set()
        while position < end:
            kind, header_size, size, capability = struct.unpack_from("<H2xIQ12xI", data, position)
            targets.add(f"{KINDS[kind]}_{capability}")
            position += header_size + size
        found.add(frozenset(targets))
    return found


@pytest.fixture
def library(build_dir):
    cache = (build_dir / "CMakeCache.txt").read_text()
    if not list(build_dir.glob("src/**/*.cu.o")):
        pytest.skip("built without CUDA")
    if re.search(r"^CMAKE_CUDA_ARCHITECTURES:", cache, re.MULTILINE):
        pytest.skip("built for chosen architectures")
    return build_dir / "src/libsubtile.so"


def test_each_source_has_machine_code_for_both_generations_and_ptx_for_later_ones(
    library, tmp_path
):
    assert targets_of(library, tmp_path) == {SHIPPED}


def test_the_library_calls_no_compiler(library):
    command = ["nm", "--dynamic", "--undefined-only", library]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "dlopen" in imports
    assert re.findall(r"(?:nvrtc|nvJitLink|nvPTXCompiler)\w*", imports) == []


def test_a_source_that_the_driver_would_compile_is_found(tmp_path):
    if shutil.which("nvcc") is None:
        pytest.skip("no nvcc")
    (tmp_path / "late.cu").write_text("__global__ void late() {}\n")
    subprocess.run(["nvcc", "-arch=compute_80", "-c", "late.cu"], cwd=tmp_path, check=True)
    assert targets_of(tmp_path / "late.o", tmp_path) == {frozenset({"compute_80"})}
