"""A reader's folder: a copy of the checkout, built, with the files that the manual names."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import gguf
import layers
import numpy as np
import pytest
from gguf_models import write_imatrix

sys.path.insert(0, str(Path(__file__).parent))

from pages import ROOT


def write_model(path, kind):
    writer = gguf.GGUFWriter(path, "llama")
    random = np.random.default_rng(0)
    for name, shape in (("up", (256, 576)), ("down", (576, 256))):
        packed = gguf.quantize(random.standard_normal(shape, np.float32), kind)
        writer.add_tensor(f"blk.0.ffn_{name}.weight", packed, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


class Reader:
    def __init__(self, folder, build_dir, settings):
        self.folder = folder
        self.settings = settings
        programs = [build_dir, Path(sys.executable).parent, os.environ["PATH"]]
        self.environment = os.environ | {
            "PATH": os.pathsep.join(map(str, programs)),
            "SUBTILE_PRESET": build_dir.name,
        }

    def run(self, *command, **variables):
        result = subprocess.run(
            list(map(str, command)),
            cwd=self.folder,
            env=self.environment | {name: str(value) for name, value in variables.items()},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        )
        assert result.returncode == 0, result.stdout
        return result.stdout

    def needs_plain_build(self):
        if "-fsanitize" in self.settings["CMAKE_CXX_FLAGS"]:
            pytest.skip("the manual's compiler lines cannot link a sanitized library")


@pytest.fixture
def reader(tmp_path, build_dir, cmake_settings):
    folder = tmp_path / "subtile"
    shutil.copytree(
        ROOT, folder, ignore=shutil.ignore_patterns(".*", "build", "dist", "__pycache__")
    )
    (folder / "build").mkdir()
    for preset in {"release", build_dir.name}:
        (folder / "build" / preset).symlink_to(build_dir)
    (folder / "subtile").symlink_to(".")
    shutil.copy(Path(__file__).with_name("old_program.cpp.in"), folder / "old_program.cpp")
    write_model(folder / "model.gguf", gguf.GGMLQuantizationType.Q8_0)
    write_model(folder / "model-f16.gguf", gguf.GGMLQuantizationType.F16)
    write_imatrix(folder / "imatrix.gguf", {"blk.0.ffn_up.weight": np.ones(576)})
    layers.gptq().write(folder / "gptq-model")
    np.save(folder / "images.npy", np.zeros((2, 3, 4, 5), np.uint8))
    return Reader(folder, build_dir, cmake_settings)


@pytest.fixture(scope="session")
def device_kinds(subtile):
    return {record["device"].partition(":")[0] for record in subtile.records("devices")}
