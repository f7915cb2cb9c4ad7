"""The shell and CMake blocks. A page's commands run in order, in one shell."""

import os
import re
import shutil
import sysconfig

import pytest
from pages import ROOT, blocks_in

# Benchmarks and builds of the whole tree, which take minutes or need a peer that is not installed.
SLOW = re.compile(r"\bbench/(?!permute_peers.py numpy)|build/fuzz|SUBTILE_PRESET=|\.ci/run")
# A stand-in that changes nothing, and still fails for a package that does not exist.
SUDO = 'sudo() { [[ $1 == apt-get ]] && apt-get --simulate "${@:2}"; }'


def commands_of(page):
    text = "".join(block.text for block in blocks_in("sh").values() if block.page == page)
    return [line for line in text.replace("\\\n", " ").splitlines() if line.strip()]


def shrink_shapes(command):
    def shrink(shape):
        largest = 256 if shape[0].count("x") == 1 else 16
        return "x".join(str(min(int(extent), largest)) for extent in shape[0].split("x"))

    return re.sub(r"\b\d+(x\d+)+\b", shrink, command) if "--shape" in command else command


def assert_benchmark_exists(command):
    for name in re.findall(r"build/\w+/bench/bench_(\w+)", command):
        assert re.search(rf"[ _]{name}\b", (ROOT / "bench/CMakeLists.txt").read_text()), command
    for path in re.findall(r"(?<!/)\bbench/\S+", command):
        assert (ROOT / path).is_file(), command


def obstacle(command, device_kinds):
    """Why the command is not run here, or None."""
    if SLOW.search(command) and os.environ.get("SUBTILE_TEST_SLOW_COMMANDS") != "1":
        assert_benchmark_exists(command)
        return "SUBTILE_TEST_SLOW_COMMANDS=1"
    device = re.search(r"--device (cuda|opencl)", command)
    if device and device[1] not in device_kinds:
        return f"a device of {device[1]}"
    programs = [name for name in ("nvcc", "apt-get") if name in command.split()]
    return next((name for name in programs if shutil.which(name) is None), None)


@pytest.fixture
def builder(reader, bare_machine):
    """A reader who can build the library from cached objects."""
    reader.environment |= bare_machine | {
        # pip finds the build tools and PyTorch here, and downloads nothing. Its 0 means "yes".
        "PIP_NO_BUILD_ISOLATION": "0",
        "PYTHONPATH": sysconfig.get_path("purelib"),
    }
    return reader


def write_calibration_files(builder, build_dir, monkeypatch):
    """A model that can run, in the place of the reader's two matrices."""
    builder.needs_plain_build()
    pytest.importorskip("transformers")
    for folder in (build_dir / "python", ROOT / "tests/python"):
        monkeypatch.syspath_prepend(folder)
    from test_calibrate import TEXT, make_granite, write_gguf

    write_gguf(make_granite(), builder.folder / "model-f16.gguf")
    (builder.folder / "calibration.txt").write_text(TEXT)
    builder.environment["PYTHONPATH"] = str(build_dir / "python")


@pytest.mark.parametrize("page", sorted({block.page for block in blocks_in("sh").values()}))
def test_shell(builder, build_dir, device_kinds, tmp_path, monkeypatch, page):
    # `scripts/test` is what runs this, and tests/ggml runs `scripts/llama` on real models.
    commands = [line for line in commands_of(page) if not re.search("scripts/(test|llama)", line)]
    obstacles = {command: obstacle(command, device_kinds) for command in commands}
    script = "\n".join(shrink_shapes(line) for line in commands if not obstacles[line])
    if re.search(r"-lsubtile|--libs subtile", script):
        builder.needs_plain_build()
    if "subtile.calibrate" in script:
        write_calibration_files(builder, build_dir, monkeypatch)
    if SLOW.search(script):  # These use the peers and the environment that earlier ones install.
        shutil.rmtree(builder.folder / "build")
        (builder.folder / "build").symlink_to(build_dir.parent)
    # HOME stays as it is, since ccache finds its objects and its settings there.
    script = script.replace("~/", f"{tmp_path}/")
    builder.run("bash", "-euxo", "pipefail", "-c", f"{SUDO}\n{script}")
    if needs := [need for need in obstacles.values() if need]:
        wanted = " and ".join(sorted(set(needs)))
        pytest.skip(f"{len(needs)} of the {len(commands)} commands of {page} need {wanted}")


@pytest.mark.parametrize("name", blocks_in("cmake"))
def test_cmake(builder, build_dir, device_kinds, tmp_path, name):
    builder.needs_plain_build()
    text = blocks_in("cmake")[name].text
    if "OpenCL" in text and "opencl" not in device_kinds:
        pytest.skip("needs OpenCL")
    target = re.search(r"target_link_libraries\((\w+)", text)[1]
    sources = {"program": "examples/multiply.cpp", "old_program": "old_program.cpp"}
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.25)\nproject(reader CXX)\n"
        f"add_executable({target} subtile/{sources[target]})\n{text}"
    )
    if "FetchContent" in text:
        options = [f"-DFETCHCONTENT_SOURCE_DIR_SUBTILE={builder.folder}"]
        options.append("-DCMAKE_BUILD_TYPE=Release")
    else:
        builder.run("cmake", "--install", build_dir, "--prefix", tmp_path / "prefix")
        options = [f"-DCMAKE_PREFIX_PATH={tmp_path / 'prefix'}"]
    builder.run("cmake", "-S", tmp_path, "-B", "build/reader", "-G", "Ninja", *options)
    builder.run("cmake", "--build", "build/reader")
    builder.run(f"build/reader/{target}", "model.gguf", "blk.0.ffn_up.weight")
