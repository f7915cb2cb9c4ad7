"""The llama.cpp build that the plug-in was configured with, and models to run in it."""

import os
import re
import runpy
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


class Llama:
    def __init__(self, build_dir, settings):
        self.build_dir = build_dir
        self.settings = settings
        self.programs = Path(settings["SUBTILE_LLAMA_BUILD"]) / "bin"

    def environment(self, stock=False):
        variables = {name: text for name, text in os.environ.items() if name != "GGML_BACKEND_PATH"}
        plug_in = {"GGML_BACKEND_PATH": str(self.build_dir / "libggml-subtile.so")}
        return variables if stock else variables | plug_in

    def run(self, program, *arguments, stock=False, **variables):
        """The result of a call that must succeed."""
        result = subprocess.run(
            [self.programs / program, *map(str, arguments)],
            env=self.environment(stock) | variables,
            capture_output=True,
            text=True,
            errors="replace",
            check=False,
        )
        assert result.returncode == 0, result.stdout[-2000:] + result.stderr[-4000:]
        return result

    def script(self, *arguments):
        """The command line that has scripts/llama run a program of this build."""
        variables = self.settings | {"SUBTILE_PRESET": self.build_dir.name}
        assignments = [f"{name}={text}" for name, text in variables.items()]
        return ["env", *assignments, str(ROOT / "scripts/llama"), *map(str, arguments)]

    @staticmethod
    def weight_mebibytes(log):
        """How much of a model went to our CPU device."""
        return sum(map(float, re.findall(r"subtile-cpu model buffer size = *([\d.]+) MiB", log)))


@pytest.fixture(scope="session")
def llama(build_dir):
    cache = (build_dir / "CMakeCache.txt").read_text()
    settings = dict(re.findall(r"^(SUBTILE_LLAMA_\w+):PATH=(.+)$", cache, re.MULTILINE))
    if "SUBTILE_LLAMA_BUILD" not in settings:
        pytest.skip("the build has no SUBTILE_LLAMA_BUILD")
    return Llama(build_dir, settings)


@pytest.fixture(scope="session")
def random_model():
    return runpy.run_path(str(ROOT / "bench/llama/random_model.py"))


@pytest.fixture(scope="session")
def stories(sample_files):
    return sample_files / "public/stories260k-q4_0.gguf"
