"""The C, C++ and CUDA blocks, in the programs here, which name each as `@page#anchor@`."""

import re
import shutil
from pathlib import Path

import pytest
from pages import blocks_in


def write_program(reader, name):
    """Puts the blocks in their places, and their includes at the top."""
    includes = []

    def fill(mention):
        block = blocks_in("c" if name.endswith(".c") else "cpp")[mention[1]]
        includes.extend(re.findall(r"^#include.*\n", block.text, re.MULTILINE))
        body = re.sub(r"^#include.*", "", block.text, flags=re.MULTILINE)
        next_line = frame.count("\n", 0, mention.end()) + 2
        return f'#line {block.line} "{block.page}"\n{body}#line {next_line} "tests/docs/{name}.in"'

    frame = Path(__file__).with_name(name + ".in").read_text()
    program = re.sub(r"@(.+)@", fill, frame)
    (reader.folder / name).write_text("".join(includes) + program)
    return name


def run_program(reader, name, *options, compiler="CMAKE_CXX_COMPILER"):
    command = [reader.settings[compiler], *reader.settings["CMAKE_CXX_FLAGS"].split()]
    reader.run(*command, "-Iinclude", write_program(reader, name), *options)
    return reader.run("./a.out", LD_LIBRARY_PATH="build/release/src")


LIBRARY = ("-std=c++20", "-Lbuild/release/src", "-lsubtile")


def test_library(reader):
    printed = blocks_in("text")["docs/tensors.md#printing"].text
    assert printed in run_program(reader, "library.cpp", *LIBRARY)


def test_c(reader):
    run_program(reader, "interface.c", "-std=c99", *LIBRARY[1:], compiler="CMAKE_C_COMPILER")


def test_toolkit(reader):
    run_program(reader, "toolkit.cpp", "-std=c++17")


def test_opencl(reader, device_kinds):
    if "opencl" not in device_kinds:
        pytest.skip("needs an OpenCL device")
    run_program(reader, "opencl.cpp", *LIBRARY, "-lOpenCL")


def test_kernels(reader):
    if shutil.which("nvcc") is None:
        pytest.skip("nvcc is not installed")
    target = "-gencode=arch=compute_90a,code=sm_90a"
    reader.run("nvcc", "-std=c++17", "-Iinclude", target, write_program(reader, "kernels.cu"))
    if "no Hopper card" in reader.run("./a.out"):
        pytest.skip("the kernels compile, but running them needs a Hopper card")
