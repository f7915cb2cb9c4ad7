"""Each installed header compiles alone, without a warning, in the language that it promises."""

import os
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
INCLUDE = ROOT / "include"
STRICT = ["-Werror", "-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-fsyntax-only", "-xc++"]
HOST = [os.environ.get("CXX", "c++"), *STRICT]
COMMANDS = {
    "bindings": [*HOST, "-std=c++11", "-fno-exceptions", f"-I{ROOT / 'compat'}"],
    "toolkit": [*HOST, "-std=c++17"],
    "library": [*HOST, "-std=c++20"],
    "c": [*HOST, "-xc", "-std=c99", "-Wstrict-prototypes"],
    # Only the device's pass, which reads the host's code too, at half the cost of both.
    "cuda": ["nvcc", "-std=c++17", "--Werror=all-warnings", "-arch=sm_90a", "-x=cu", "-ptx"],
}


def kind_of(name):
    if name.endswith(".cuh"):
        return "cuda"
    if name == "subtile/subtile.h":
        return "c"
    if re.match(r"CL/|subtile/cl\b", name):
        return "bindings"
    return "toolkit" if re.match(r"subtile/(core|numeric|ptx|tile)\b", name) else "library"


HEADERS = [
    str(path.relative_to(top))
    for top in (INCLUDE, ROOT / "compat")
    for path in sorted(top.glob("*/**/*.*"))
]


@pytest.fixture
def errors_of(tmp_path):
    def compile_text(kind, text):
        source = tmp_path / f"{abs(hash(text))}.cpp"
        source.write_text(text)
        command = [*COMMANDS[kind], f"-I{INCLUDE}", source, "-o", source.with_suffix(".out")]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        return (result.stderr or "it failed") if result.returncode else ""

    return compile_text


@pytest.fixture(params=COMMANDS)
def kind(request, errors_of):
    if request.param == "cuda" and not shutil.which("nvcc"):
        pytest.skip("there is no nvcc")
    if request.param == "bindings" and errors_of("bindings", "#include <CL/cl_platform.h>"):
        pytest.skip("there are no OpenCL headers")
    return request.param


def test_each_header_compiles_alone(kind, errors_of):
    names = [name for name in HEADERS if kind_of(name) == kind]
    assert names
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        errors = pool.map(lambda name: errors_of(kind, f"#include <{name}>\n"), names)
        assert {name: error for name, error in zip(names, errors, strict=True) if error} == {}


def test_a_missing_include_or_a_later_language_is_found(kind, errors_of):
    text = (
        "#include <stddef.h>\nsize_t size(void);\n"
        if kind == "c"
        else "#include <vector>\nstd::vector<int> values();\n"
    )
    assert not errors_of(kind, text)
    assert errors_of(kind, text.partition("\n")[2])
    if kind != "library":
        later = {"bindings": "auto one() { return 1; }", "c": "_Alignas(8) int number;"}
        assert errors_of(kind, later.get(kind, "consteval void none() {}"))


def test_the_umbrella_has_the_whole_library():
    umbrella = (INCLUDE / "subtile/subtile.hpp").read_text()
    wanted = {name for name in HEADERS if kind_of(name) == "library" and "/detail/" not in name}
    assert {"subtile/subtile.hpp", *re.findall("#include <(.*)>", umbrella)} == wanted
