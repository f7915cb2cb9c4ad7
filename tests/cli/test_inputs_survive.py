"""Whatever is done with its output and its streams, the command leaves its input and no litter."""

import os
import shutil
import signal
import subprocess

import layers
import numpy as np
import pytest
from safetensors.numpy import save_file

QUERY = "blk.0.attn_q.weight"


@pytest.fixture
def files(model, tmp_path, monkeypatch):
    """Fills a new working folder, and gives a function that says whether that is still the same."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(model.path, "m.gguf")
    (tmp_path / "link.gguf").symlink_to("m.gguf")
    np.save("x.npy", np.ones((2, 96), np.float32))
    (tmp_path / "hf").mkdir()
    (tmp_path / "hf/config.json").write_text("{}")
    (tmp_path / "hf/tokenizer.json").write_text("{}")
    save_file({"l.weight": np.ones((512, 256), np.float32)}, "hf/model.safetensors")
    layers.gptq().write(tmp_path / "gptq")

    def contents():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    before = contents()
    return lambda: contents() == before


def shell(subtile, line):
    command = ["sh", "-c", f'exec "$0" {line}', subtile.path]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"matmul m.gguf --device cpu --tensor {QUERY} --input x.npy --output m.gguf", "an input"),
        (f"matmul link.gguf --device cpu --tensor {QUERY} --input x.npy --output m.gguf", "input"),
        (f"matmul m.gguf --device cpu --tensor {QUERY} --input x.npy --output ./x.npy", "an input"),
        (f"matmul m.gguf --device cpu --tensor {QUERY} --input=x.npy --output y.npy >>x.npy", "x."),
        ("convert hf hf/model.safetensors --format int4g128", "config.json"),
        ("convert gptq gptq/model.safetensors --format f32", "config.json"),
        ("convert m.gguf out.gguf --format q8_0 --imatrix=x.npy >>x.npy", "redirected"),
        ("convert m.gguf out.gguf 1<>link.gguf", "redirected"),
        ("inspect hf >>hf/model.safetensors", "redirected"),
        ("inspect hf >>hf/config.json", "redirected"),
        ("convert hf out/ >>hf/tokenizer.json", "redirected"),
        ("inspect m.gguf --no-such-option 2<>m.gguf", ""),
    ],
)
def test_a_loss_is_refused(subtile, files, line, message):
    result = shell(subtile, line)
    assert result.returncode == 1
    assert message in result.stderr
    assert files()


@pytest.mark.parametrize("closed", [">&-", "<&- >&- 2>&-"])
def test_closed_streams_get_no_output(subtile, files, closed):
    subtile.text("convert", "m.gguf", "m.gguf")
    expected = subtile.text("inspect", "m.gguf", "--device", "cpu")
    assert shell(subtile, f"convert m.gguf m.gguf {closed}").returncode == 0
    assert subtile.text("inspect", "m.gguf", "--device", "cpu") == expected


@pytest.mark.parametrize("name", ["empty", "link/", "empty/."])
def test_an_empty_folder_is_filled_in_place(subtile, files, tmp_path, name):
    folder = tmp_path / "empty"
    folder.mkdir(0o700)
    (folder / ".gitattributes").touch()
    (tmp_path / "link").symlink_to("empty")
    before = folder.stat()
    subtile.text("convert", "hf", name, "--format", "int4g128")
    assert (folder.stat().st_ino, folder.stat().st_mode) == (before.st_ino, before.st_mode)
    names = sorted(path.name for path in folder.iterdir())
    assert names == [".gitattributes", "config.json", "model.safetensors", "tokenizer.json"]
    assert "not an empty folder" in subtile.error("convert", "hf", name)


# Sends a signal at the first `fsync`, and can pose as a file system without unnamed files.
INTERRUPTER = r"""
#define _GNU_SOURCE
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>
int fsync(int file) { return kill(getpid(), atoi(getenv("SIGNAL"))); }
int access(const char* path, int mode) {
  return getenv("NO_TMPFILE") ? -1 : syscall(SYS_faccessat, AT_FDCWD, path, mode);
}
"""


def test_an_interrupt_leaves_nothing(subtile, files, tmp_path_factory):
    library = tmp_path_factory.mktemp("interrupter") / "interrupter.so"
    compiler = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", library]
    subprocess.run(compiler, input=INTERRUPTER, text=True, check=True)
    for extra, number in [({}, signal.SIGKILL), ({"NO_TMPFILE": "1"}, signal.SIGTERM)]:
        settings = {"LD_PRELOAD": str(library), "SIGNAL": str(int(number))}
        settings["ASAN_OPTIONS"] = "verify_asan_link_order=0"
        for output in ("out/", "out.gguf"):
            command = [subtile.path, "convert", "hf", output]
            result = subprocess.run(command, env=os.environ | settings | extra, check=False)
            assert result.returncode == -number
            assert files()
