"""The shared library exports the names in exports.txt and the C interface, and nothing else."""

import os
import re
import subprocess
from pathlib import Path

PROMISED = set(Path(__file__).with_name("exports.txt").read_text().splitlines())
C_HEADER = Path(__file__).parents[2] / "include/subtile/subtile.h"
# tests/c/binding.py holds this header to what earlier versions declared.
PROMISED |= set(re.findall(r"^SUBTILE_C_API .* (subtile_\w+)\(", C_HEADER.read_text(), re.M))
SHORTER = [
    (r"\[abi:cxx11\]|__cxx11::", ""),
    (r", std::(allocator|char_traits)<[^<>]*> ?", ""),
    (r"basic_(string|string_view|ostream)<char>", r"\1"),
]


def exports_of(library):
    command = ["nm", "--dynamic", "--defined-only", "--demangle", "--format=just-symbols", library]
    text = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    for pattern, replacement in SHORTER:
        text = re.sub(pattern, replacement, text)
    # Each user of a class makes its own copy of these, so compilers differ in which they emit.
    copied = re.compile(r"(vtable|typeinfo name) for subtile::\w+|typeinfo for subtile::Executor")
    return {line for line in text.splitlines() if not copied.fullmatch(line)}


def test_the_library_exports_its_api_alone(build_dir):
    exports = exports_of(build_dir / "src/libsubtile.so")
    assert sorted(exports - PROMISED) == [], "hide these, or promise them in exports.txt"
    assert sorted(PROMISED - exports) == [], "the headers declare these"


def test_a_leaked_name_is_found(tmp_path):
    source = "namespace subtile { int threads() { return 1; } int helper() { return 2; } }"
    command = [os.environ.get("CXX", "c++"), "-shared", "-fPIC", "-xc++", "-", "-o", "leaky.so"]
    subprocess.run(command, input=source, text=True, cwd=tmp_path, check=True)
    assert exports_of(tmp_path / "leaky.so") - PROMISED == {"subtile::helper()"}
