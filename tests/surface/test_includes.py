"""Includes follow the order of the table of folders in docs/architecture.md."""

import posixpath
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SUFFIXES = {".c", ".cl", ".cpp", ".cu", ".cuh", ".h", ".hpp"}
API = "include/subtile/*.hpp"
BINDINGS = "include/subtile/cl/"
# These lie beside the compiled library's headers, but belong to the last folder that they gather.
UMBRELLAS = {
    "include/subtile/cl.hpp": BINDINGS,
    "include/subtile/core.hpp": "include/subtile/numeric/",
    "include/subtile/ptx.hpp": "include/subtile/ptx/",
    "include/subtile/tile.cuh": "include/subtile/tile/",
}
TABLE_OF_BACK_ENDS = "src/ops/devices.cpp"
# The folders that may include a vendor's headers, by how their names start.
VENDORS = {
    ("cuda.h", "cuda_", "cuda/", "cub/"): ("include/subtile/tile/", "src/cuda/"),
    ("CL/", "OpenCL/"): (BINDINGS, "src/opencl/"),
}


def read_rows():
    """Each folder's row. Folders that share one, as the back ends do, may not see each other."""
    page = (ROOT / "docs/architecture.md").read_text()
    cells = re.findall(r"^\| (`[^|]*/[^|]*`) \|", page, re.MULTILINE)
    return {name: row for row, cell in enumerate(cells) for name in re.findall("`(.*?)`", cell)}


ROWS = read_rows()
BACK_ENDS = {folder for folder, row in ROWS.items() if row == ROWS["src/cpu/"]}


def folder_of(path):
    if path in UMBRELLAS:
        return UMBRELLAS[path]
    if re.fullmatch(r"include/subtile/(detail/)?\w+\.h(pp)?", path):
        return API
    return next((folder for folder in ROWS if path.startswith(folder)), None)


def objection(path, included):
    """Why one of the project's files may not include another, or None if it may."""
    own, other = folder_of(path), folder_of(included)
    if own == other or other is None:
        return None
    if own == BINDINGS:
        return "the OpenCL bindings depend on nothing"
    if ROWS[other] >= ROWS[own]:
        return f"{other} is not above {own}"
    if other in BACK_ENDS and path != TABLE_OF_BACK_ENDS:
        return "only the table of back ends names one"
    if own in ("cli/", "python/") and (included.startswith("src/") or "/detail/" in included):
        return "it must keep to the public API"
    if own == "src/formats/" and other == API and not included.endswith("/error.hpp"):
        return "formats know no tensor or device"
    if other == BINDINGS and own != "src/opencl/":
        return "it brings in OpenCL's headers"
    if included.endswith(".cuh") and not path.startswith(("include/subtile/tile", "src/cuda/")):
        return "it is CUDA code"
    return None


def faults_of(sources):
    """One line for each wrong include in a mapping of paths to their texts."""
    for path, text in sources.items():
        if folder_of(path) is None:
            yield f"{path} is in no folder of the table"
            continue
        for name in re.findall(r'^\s*#\s*include\s*[<"](.*?)[>"]', text, re.MULTILINE):
            places = [posixpath.dirname(path), "src", "include"]
            candidates = (posixpath.normpath(f"{place}/{name}") for place in places)
            if included := next((each for each in candidates if each in sources), None):
                if reason := objection(path, included):
                    yield f"{path} includes {included}: {reason}"
                continue
            for starts, folders in VENDORS.items():
                if name.startswith(starts) and folder_of(path) not in folders:
                    yield f"{path} includes {name}: that is a vendor's header"


@pytest.fixture(scope="module")
def sources():
    paths = [
        path for top in ("include", "src", "cli", "python") for path in (ROOT / top).rglob("*")
    ]
    return {str(p.relative_to(ROOT)): p.read_text() for p in paths if p.suffix in SUFFIXES}


def test_includes_follow_the_order(sources):
    assert list(faults_of(sources)) == []


@pytest.mark.parametrize(
    ("path", "name", "reason"),
    [
        ("include/subtile/core/new.hpp", "subtile/ptx/shr.hpp", "is not above"),
        ("include/subtile/cl/new.hpp", "subtile/core/shape.hpp", "depend on nothing"),
        ("include/subtile/new.hpp", "base/fail.hpp", "is not above"),
        ("include/subtile/new.hpp", "subtile/tile.cuh", "CUDA code"),
        ("include/subtile/new.hpp", "subtile/cl.hpp", "OpenCL's headers"),
        ("include/subtile/new.hpp", "cuda_runtime_api.h", "a vendor's header"),
        ("src/formats/new.cpp", "subtile/device.hpp", "know no tensor or device"),
        ("src/runtime/new.cpp", "../io/json.hpp", "is not above"),
        ("src/cpu/new.cpp", "opencl/plan.hpp", "is not above"),
        ("src/opencl/new.cpp", "cpu/backend.hpp", "is not above"),
        ("src/ops/new.cpp", "cpu/backend.hpp", "only the table"),
        ("src/ops/new.cpp", "CL/opencl.h", "a vendor's header"),
        ("cli/new.cpp", "../src/runtime/tensor.hpp", "the public API"),
        ("python/bindings/new.cpp", "subtile/detail/export.hpp", "the public API"),
        ("src/metal/new.cpp", "runtime/backend.hpp", "in no folder of the table"),
    ],
)
def test_a_wrong_include_is_found(sources, path, name, reason):
    (fault,) = faults_of(dict.fromkeys(sources, "") | {path: f'#include "{name}"'})
    assert reason in fault
