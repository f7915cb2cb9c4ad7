import itertools
import subprocess
import sys

import pytest
from safetensors.numpy import load_file


@pytest.fixture
def decode(subtile, tmp_path_factory):
    """Gives a model's tensors by name: floats as f32, and integers as they are."""
    folder = tmp_path_factory.mktemp("decoded")
    numbers = itertools.count()

    def run(path, *options):
        output = folder / f"{next(numbers)}.safetensors"
        subtile.text("convert", path, output, "--format", "f32", *options)
        return load_file(output)

    return run


@pytest.fixture
def inspect(subtile):
    """Gives what `inspect` says of each tensor, by name."""

    def run(path, *options):
        records = subtile.records("inspect", path, "--device", "cpu", *options)
        return {record["name"]: record for record in records}

    return run


@pytest.fixture
def file_of(tmp_path):
    def write(name, data):
        (tmp_path / name).write_bytes(data)
        return tmp_path / name

    return write


@pytest.fixture
def peak_memory(subtile, build_dir):
    """Runs the command, and gives its largest resident size in bytes and its messages."""
    if "-fsanitize" in (build_dir / "CMakeCache.txt").read_text():
        pytest.skip("a sanitizer's own memory would be counted")
    # A child starts with its parent's peak, so the parent is a fresh, small interpreter.
    parent = (
        "import os, sys; child = os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ);"
        "print(os.wait4(child, 0)[2].ru_maxrss)"
    )

    def run(*arguments):
        command = [sys.executable, "-S", "-c", parent, subtile.path, *map(str, arguments)]
        result = subprocess.run(command, capture_output=True, text=True, check=True)
        return 1024 * int(result.stdout.split()[-1]), result.stderr

    return run
