"""What the Python tests share: the build, its command, and the outside sample files."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


class Command:
    """Runs `subtile`, and holds it to its contract on exit statuses and messages."""

    def __init__(self, path):
        self.path = path

    def run(self, *arguments):
        command = [self.path, *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    def text(self, *arguments):
        """The output of a call that must succeed."""
        result = self.run(*arguments)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def records(self, *arguments):
        """The objects that such a call prints under --json."""
        return [json.loads(line) for line in self.text(*arguments, "--json").splitlines()]

    def error(self, *arguments, status=1):
        """The one line of a call that must fail."""
        result = self.run(*arguments)
        assert result.returncode == status, result.stderr
        assert result.stderr.startswith("subtile: ")
        assert result.stderr.count("\n") == 1, result.stderr
        return result.stderr


@pytest.fixture(scope="session")
def build_dir():
    return Path(os.environ.get("SUBTILE_BUILD_DIR", ROOT / "build/release")).resolve()


@pytest.fixture(scope="session")
def cmake_settings(build_dir):
    """The build's CMake variables."""
    cache = (build_dir / "CMakeCache.txt").read_text()
    return dict(re.findall(r"^(\w+):\w+=(.*)$", cache, re.MULTILINE))


@pytest.fixture
def bare_machine(cmake_settings, tmp_path):
    """The environment for building a copy of the sources as without a CUDA toolkit or OpenCL.

    ccache knows the objects if the copy lies in `tmp_path` and is built two folders below itself.
    """
    shared = r"CMAKE_CXX_(COMPILER|COMPILER_LAUNCHER|FLAGS_RELEASE)|SUBTILE_WARNINGS_AS_ERRORS"
    options = {name: text for name, text in cmake_settings.items() if re.fullmatch(shared, name)}
    options |= {"CMAKE_CUDA_COMPILER": "NOTFOUND", "SUBTILE_OPENCL_INCLUDE_DIR": "OFF"}
    toolchain = tmp_path / "toolchain.cmake"
    toolchain.write_text("".join(f'set({n} "{v}" CACHE STRING "")\n' for n, v in options.items()))
    return {
        "CCACHE_BASEDIR": str(tmp_path),
        "CMAKE_TOOLCHAIN_FILE": str(toolchain),
        "SKBUILD_BUILD_DIR": "build/wheel",
    }


@pytest.fixture(scope="session")
def subtile(build_dir):
    path = build_dir / "subtile"
    assert path.is_file(), f"{path} is not built; run scripts/test, or set SUBTILE_BUILD_DIR"
    return Command(path)


@pytest.fixture(scope="session")
def sample_files():
    folder = Path(os.environ.get("SUBTILE_TEST_DATA", ROOT / "../shared/data"))
    if not folder.is_dir():
        pytest.skip("no sample files; set SUBTILE_TEST_DATA to their folder")
    return folder
